// Package config reads the machine's policy and a user's personal settings,
// both TOML and both optional.
//
// A policy file may lie in a directory that every user can write, so it is read
// as a stranger's data, and comes with a verdict on who could have written it.
// A file with a mistake gives an error that names the line, and beside the
// error every setting that could still be read.
package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"gpurun/internal/text/value"
)

const (
	maxFileBytes = 256 << 10
	// Without O_NONBLOCK a FIFO in the file's place would hang us.
	openFlags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC | unix.O_NOCTTY
)

var errLink = errors.New("it is a link in a directory that others can write; put the file itself there")

// readFile gives the text of the plain file at path. If shared, a link counts
// only in a directory that root or this user alone can write.
func readFile(path string, shared bool) (text string, info unix.Stat_t, err error) {
	refuseLinks := func() bool {
		var dir unix.Stat_t
		return shared && (unix.Stat(filepath.Dir(path), &dir) != nil || !onlyOurs(&dir))
	}
	fd, err := unix.Open(path, openFlags|unix.O_NOFOLLOW, 0)
	if errors.Is(err, unix.ELOOP) {
		if refuseLinks() {
			return "", info, errLink
		}
		fd, err = unix.Open(path, openFlags, 0)
	}
	if err != nil {
		return "", info, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	switch err := unix.Fstat(fd, &info); {
	case err != nil:
		return "", info, err
	case info.Mode&unix.S_IFMT != unix.S_IFREG:
		return "", info, errors.New("it is not a plain file; remove it, or put a TOML file there")
	case info.Nlink > 1 && refuseLinks():
		return "", info, errLink
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return "", info, err
	}
	if len(data) > maxFileBytes {
		return "", info, fmt.Errorf("it is over %d KiB; check that it is the right file", maxFileBytes>>10)
	}
	text, err = value.FileText(data)
	return text, info, err
}

func onlyOurs(info *unix.Stat_t) bool {
	return (info.Uid == 0 || int(info.Uid) == os.Geteuid()) && info.Mode&0o022 == 0
}

// absent reports whether err says that there is no file to read. A directory
// that we may not enter, as another user's home is under su, hides whether there is.
func absent(path string, err error) bool {
	if errors.Is(err, unix.EACCES) {
		var info unix.Stat_t
		return unix.Lstat(path, &info) != nil
	}
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)
}

func unreadable(path string, err error) error {
	if errors.Is(err, unix.EACCES) {
		return fmt.Errorf("cannot read %s: %w; its owner must make it readable", path, err)
	}
	return fmt.Errorf("cannot read %s: %w", path, err)
}
