package code

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Top is the top of the git tree that a directory is in, with no link in its path, or "".
// A home that is kept in git is no project.
func Top(dir string) string {
	top, err := filepath.EvalSymlinks(dir)
	if err != nil || !filepath.IsAbs(top) {
		return ""
	}
	for ; unix.Access(top+"/.git", unix.F_OK) != nil; top = filepath.Dir(top) {
		if top == "/" {
			return ""
		}
	}
	if IsHome(top) {
		return ""
	}
	return top
}

// IsHome reports whether a directory is the user's home, or the root.
func IsHome(dir string) bool {
	home, err := filepath.EvalSymlinks(os.Getenv("HOME"))
	return err == nil && home == dir || dir == "/"
}

// Head is the commit that the tree at top is on, or "". It reads git's files itself,
// since a process would take longer than the rest of a start, and could see a later commit.
func Head(top string) string {
	if top == "" {
		return ""
	}
	own := gitDir(top)
	common := under(own, firstLine(own+"/commondir"))
	name := firstLine(own + "/HEAD")
	const deepest = 5 // of names for names, as in git
	for range deepest {
		ref, symbolic := strings.CutPrefix(name, "ref: ")
		if !symbolic {
			break
		}
		if ref == "refs/heads/.invalid" { // they are in a reftable
			out, _ := git(top, "rev-parse", "--verify", "--quiet", "HEAD") // there may be no commit yet
			return strings.TrimSpace(out)
		}
		name = firstLine(common + "/" + ref)
		if name == "" {
			name = packedRef(common, ref)
		}
	}
	if len(name) != 40 && len(name) != 64 || strings.Trim(name, "0123456789abcdef") != "" {
		return ""
	}
	return name
}

// gitDir is elsewhere for a linked work tree or a submodule.
func gitDir(top string) string {
	if place, linked := strings.CutPrefix(firstLine(top+"/.git"), "gitdir: "); linked {
		return under(top, place)
	}
	return top + "/.git"
}

func packedRef(dir, ref string) string {
	data, _ := os.ReadFile(dir + "/packed-refs") // a new repository has none
	before, _, found := strings.Cut(string(data), " "+ref+"\n")
	if !found {
		return ""
	}
	return before[strings.LastIndexByte(before, '\n')+1:]
}

// firstLine is "" for what cannot be read. It spares every job the cost of os.Open's poller.
func firstLine(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var start [unix.PathMax]byte
	n, _ := unix.Read(fd, start[:])
	line, _, _ := strings.Cut(string(start[:max(n, 0)]), "\n")
	return strings.TrimSpace(line)
}

func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}
