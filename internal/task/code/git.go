package code

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
)

const gitTimeout = time.Minute

// git runs only plumbing. Its other commands, even diff and status, may write the index.
//
// The process stays in our group, which is how a keeper tells its helpers from the task.
func git(dir string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
	defer cancel()
	settings := []string{"--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false"}
	cmd := exec.CommandContext(ctx, "git", append(settings, args...)...)
	cmd.Env = job.Env(os.Environ()).Without("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_DIFF_OPTS").
		With("GIT_OPTIONAL_LOCKS=0", "GIT_NO_LAZY_FETCH=1")
	// The task may be starting just now, with its lease open for it to inherit. Each nil closes a descriptor.
	cmd.ExtraFiles = make([]*os.File, 61)
	cmd.Cancel = func() error { return proc.Child(cmd.Process.Pid).Signal(unix.SIGKILL) }
	var complaints bytes.Buffer
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = dir, &complaints, time.Second
	out, err := cmd.Output()
	if said, _, _ := strings.Cut(complaints.String(), "\n"); err != nil && said != "" {
		return "", fmt.Errorf("git says %q", said)
	}
	return string(out), err
}

// NoGit reports whether an error is for want of the program.
func NoGit(err error) bool { return errors.Is(err, exec.ErrNotFound) }

func records(out string) []string {
	return strings.FieldsFunc(out, func(r rune) bool { return r == 0 })
}

// A File is one that git tracks, or would offer to.
type File struct {
	Path    string // from the top of the tree
	Tracked bool

	blob    string // in the index
	unheard bool   // git has been told not to look at it
}

// A listing is one repository's files, without those of the repositories inside it.
type listing struct {
	files      []File
	submodules []string
	strangers  []string // repositories that it does not track
	newDirs    []string // in which it tracks nothing
}

func list(root string) (l listing, err error) {
	out, err := git(root, "ls-files", "-z", "-v", "--stage", "--cached",
		"--others", "--directory", "--exclude-standard")
	if err != nil {
		return l, err
	}
	for _, record := range records(out) {
		about, name, _ := strings.Cut(record, "\t")
		switch other, untracked := strings.CutPrefix(record, "? "); {
		case untracked && strings.HasSuffix(other, "/"):
			if dir := path.Clean(other); MayHoldCode(root, dir) {
				l.newDirs = append(l.newDirs, dir)
			}
		case untracked:
			l.files = append(l.files, File{Path: other})
		default:
			l.addTracked(root, name, strings.Fields(about))
		}
	}
	return l, l.addNewDirs(root)
}

func (l *listing) addTracked(root, name string, about []string) {
	const submodule = "160000"
	switch {
	case len(about) != 4:
	case about[1] == submodule:
		if unix.Access(root+"/"+name+"/.git", unix.F_OK) == nil && !slices.Contains(l.submodules, name) {
			l.submodules = append(l.submodules, name)
		}
	case len(l.files) > 0 && l.files[len(l.files)-1].Path == name: // another side of a conflict
	default:
		unheard := about[0] == "S" || about[0] == strings.ToLower(about[0])
		l.files = append(l.files, File{Path: name, Tracked: true, blob: about[2], unheard: unheard})
	}
}

// addNewDirs is a step of its own, so that git never goes through earlier jobs' outputs.
func (l *listing) addNewDirs(root string) error {
	args := []string{"ls-files", "-z", "--others", "--exclude-standard", "--exclude=.*/"}
	for name := range strings.FieldsSeq(outputDirs + " " + installedDirs) {
		args = append(args, "--exclude="+name+"/")
	}
	for dirs := range slices.Chunk(l.newDirs, mostArguments) {
		out, err := git(root, slices.Concat(args, []string{"--"}, dirs)...)
		if err != nil {
			return err
		}
		for _, name := range records(out) {
			if dir, isRepository := strings.CutSuffix(name, "/"); isRepository {
				l.strangers = append(l.strangers, dir)
			} else {
				l.files = append(l.files, File{Path: name})
			}
		}
	}
	return nil
}

const mostArguments = 1000

// List lists the files of a git tree and of the repositories inside it, but for
// untracked directories that hold no code.
func List(top string) ([]File, error) {
	l, err := list(top)
	if err != nil {
		return nil, err
	}
	for _, dir := range slices.Concat(l.submodules, l.strangers) {
		inner, err := List(top + "/" + dir)
		if err != nil {
			return nil, err
		}
		for _, file := range inner {
			file.Path = dir + "/" + file.Path
			l.files = append(l.files, file)
		}
	}
	return l.files, nil
}
