package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// build finds the rivals, and builds the task and, unless one is given, gpurun.
func (b *bench) build(binary string) (err error) {
	for _, need := range [][2]string{{"flock", "util-linux"}, {"tsp", "task-spooler"}, {"cc", "gcc"}} {
		if _, err := exec.LookPath(need[0]); err != nil {
			return fmt.Errorf("%s is not on PATH; install the package %s", need[0], need[1])
		}
	}
	b.task = filepath.Join(b.root, taskName)
	if _, err := b.inRepo("cc", "-O2", "-o", b.task, "bench/testdata/task.c"); err != nil {
		return err
	}
	if binary != "" {
		b.gpurun, err = exec.LookPath(binary)
		if err != nil && !errors.Is(err, exec.ErrDot) {
			return err
		}
		b.gpurun, err = filepath.Abs(b.gpurun)
		return err
	}
	linked := filepath.Join(b.root, "linked")
	_, err = b.inRepo("go", "build", "-trimpath", "-tags", "urfave_cli_no_docs", "-ldflags", "-s -w", "-o", linked, ".")
	if err != nil {
		return err
	}
	// Users have a copy, which starts more slowly than the file that the linker has just written.
	b.gpurun = filepath.Join(b.root, "gpurun")
	_, err = b.inRepo("install", linked, b.gpurun)
	return err
}

func (b *bench) buildDriver() error {
	if b.driver != "" {
		return nil
	}
	module, err := b.inRepo("go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml")
	if err != nil {
		return err
	}
	if _, err := b.inRepo("cc", "-shared", "-fPIC", "-O2", "-Wl,-z,lazy", "-o", filepath.Join(b.root, "libnvidia-ml.so.1"),
		"-isystem", filepath.Join(module, "pkg", "nvml"), "testdata/fakenvml/nvml.c", "testdata/fakenvml/scenario.c"); err != nil {
		return err
	}
	b.driver = b.root
	return nil
}

// inRepo runs a build tool at the top of the repository, and returns its output.
func (b *bench) inRepo(program string, args ...string) (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	top := filepath.Dir(strings.TrimSpace(string(goMod)))
	if _, missing := os.Stat(filepath.Join(top, "bench")); err != nil || missing != nil {
		return "", errors.New("cannot find gpurun's source; run this from its repository, with go on PATH")
	}
	var stdout, stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = top, &stdout, &stderr
	cmd.Env = append(cmd.Environ(), "TMPDIR="+b.root)
	err = b.unlessClosing(cmd.Start)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}
