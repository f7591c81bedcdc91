package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

// Binary builds gpurun, with -race if the tests have it, and returns its path.
// It is on every Bed's PATH.
func Binary(t T) string {
	t.Helper()
	return build(t, "bin/gpurun", func(out string) error {
		if builtWith("-race", "true") {
			return goBuild(nil, "-race", "-o", out, ".")
		}
		return goBuild(nil, "-o", out, ".")
	})
}

// StaticBinary builds gpurun without cgo, and returns its path.
func StaticBinary(t T) string {
	t.Helper()
	return build(t, "static/gpurun", func(out string) error {
		return goBuild([]string{"CGO_ENABLED=0"}, "-o", out, ".")
	})
}

// FakeDriver builds testdata/fakenvml, and returns the directory to put in
// LD_LIBRARY_PATH.
func FakeDriver(t T) string {
	t.Helper()
	return fakeDriver(t, "driver")
}

// OldFakeDriver is FakeDriver without the symbols that old drivers lack.
func OldFakeDriver(t T) string {
	t.Helper()
	return fakeDriver(t, "old-driver", "-DOLD_DRIVER")
}

func fakeDriver(t T, dir string, flags ...string) string {
	t.Helper()
	return filepath.Dir(build(t, dir+"/libnvidia-ml.so.1", func(out string) error {
		// "download" and not "list": without cgo, nothing else has fetched the module.
		if _, err := inRepo(nil, "go", "mod", "download", "github.com/NVIDIA/go-nvml"); err != nil {
			return err
		}
		module, err := inRepo(nil, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml")
		if err != nil {
			return err
		}
		_, err = inRepo(nil, "gcc", append(flags, "-shared", "-fPIC", "-O1", "-Wall", "-Wl,-z,lazy", "-o", out,
			"-isystem", filepath.Join(module, "pkg", "nvml"), "testdata/fakenvml/nvml.c", "testdata/fakenvml/scenario.c")...)
		return err
	}))
}

var builds sync.Map // from a path under root to the func() error that makes it, once

func build(t T, name string, compile func(out string) error) string {
	t.Helper()
	if root == "" {
		t.Fatalf("call testbed.Main from TestMain")
	}
	out := filepath.Join(root, name)
	once, _ := builds.LoadOrStore(name, sync.OnceValue(func() error {
		noteSources()
		if err := os.MkdirAll(filepath.Dir(out), 0o755); err != nil {
			return err
		}
		return compile(out)
	}))
	if err := once.(func() error)(); err != nil {
		t.Fatalf("cannot build %s: %v", name, err)
	}
	return out
}

// noteSources makes go test forget a cached pass when the product changes. It
// watches the files that a test touches, but not those that a compiler reads.
func noteSources() {
	_ = filepath.WalkDir(repo, func(path string, entry os.DirEntry, err error) error {
		if err == nil && path != repo && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		_, _ = os.Lstat(path)
		return nil
	})
}

func goBuild(env []string, args ...string) error {
	_, err := inRepo(env, "go", append([]string{"build", "-buildvcs=false"}, args...)...)
	return err
}

func inRepo(env []string, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = repo, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", program, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

func builtWith(key, value string) bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value})
}
