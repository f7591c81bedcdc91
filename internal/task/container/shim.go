package container

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
)

// NotesVariable tells a shim where its job's notes are.
const NotesVariable = "GPURUN_CONTAINER_NOTES"

// MakeShims puts a link to this program in dir for each engine that is on the PATH.
func MakeShims(dir, path string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, name := range engines {
		link := filepath.Join(dir, name)
		if target, _ := os.Readlink(link); target == self || find(name, path) == "" {
			continue
		}
		os.Remove(link) // it is of a gpurun that has since moved, if it is there
		// Another run of the sweep may be making it too.
		if err := os.Symlink(self, link); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// Shim is this program's work when it is started under an engine's name. It becomes the real one.
func Shim() {
	env := job.Env(os.Environ())
	path, tag, notes := os.Getenv("PATH"), os.Getenv(state.TagVariable), os.Getenv(NotesVariable)
	args := append([]string{filepath.Base(os.Args[0])}, os.Args[1:]...)
	program := find(args[0], path)
	if program == "" {
		fmt.Fprintf(os.Stderr, "%s%s: command not found\n", job.Prefix, args[0])
		os.Exit(job.ExitNotFound)
	}
	if tag != "" && notes != "" {
		var notice string
		args, notice = Narrow(args, devicesIn(env), DockerIsPodman(path))
		if c := read(args); c.creates() {
			args = Mark(args, tag, false)
			if err := note(notes, engineOf(c, env)); err != nil {
				notice = "warning: the container will not be stopped with the job: " + err.Error()
			}
		}
		if notice != "" {
			fmt.Fprintln(os.Stderr, job.Prefix+notice)
		}
	}
	err := syscall.Exec(program, args, env)
	fmt.Fprintf(os.Stderr, "%s%s: %v\n", job.Prefix, program, err)
	os.Exit(job.ExitNotExecutable)
}

func devicesIn(env job.Env) []string {
	list, set := env.Lookup("CUDA_VISIBLE_DEVICES")
	if !set {
		list, _ = env.Lookup("GPURUN_UUIDS")
	}
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// find searches a PATH, and passes over the shims: a job inside a job has two sets.
func find(name, path string) string {
	for _, dir := range filepath.SplitList(path) {
		program := filepath.Join(dir, name)
		info, err := os.Stat(program)
		if err == nil && !info.IsDir() && unix.Access(program, unix.X_OK) == nil && filepath.Base(dir) != ShimsName {
			return program
		}
	}
	return ""
}

// ShimsName is that of a directory with shims.
const ShimsName = "container-shims"

// DockerIsPodman reports whether the docker on a PATH is a link to Podman, or the script of the package podman-docker.
func DockerIsPodman(path string) bool {
	program, _ := filepath.EvalSymlinks(find("docker", path))
	const shortScript = 1024
	if info, err := os.Stat(program); err == nil && info.Size() < shortScript {
		text, _ := os.ReadFile(program)
		return bytes.Contains(text, []byte("podman"))
	}
	return filepath.Base(program) == "podman"
}
