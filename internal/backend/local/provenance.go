package local

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/task/program"
	"gpurun/internal/text/display"
)

// A job that waits runs the code that is there when it starts, which may not be
// what its user submitted.

// noteCommit records the commit that the job's directory is at.
func (k *keeper) noteCommit() {
	dir, env := k.Spec.Dir, k.Spec.Env
	go func() {
		commit := program.Commit(dir, env)
		if commit == "" {
			return
		}
		k.Post(func() {
			k.Spec.Commit = commit
			info := k.Spec.Info().Pack()
			k.member.Change(func(_ *queue.Tx, entry *state.Job) { entry.Info = info })
			k.saveSpec()
		})
	}()
}

// changedFiles lists those named in the command that have changed since it was submitted.
func changedFiles(spec *job.Spec) (changed []string) {
	words := spec.Args
	if spec.Shell {
		words = strings.FieldsFunc(words[len(words)-1], func(r rune) bool { return strings.ContainsRune(" \t\n;&|()<>'\"", r) })
	}
	const most = 64 // words to look at
	for _, word := range words[:min(len(words), most)] {
		name := word[strings.LastIndexByte(word, '=')+1:]
		path := name
		if !filepath.IsAbs(path) {
			path = spec.Dir + "/" + name
		}
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || slices.Contains(changed, name) || strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/dev/") {
			continue
		}
		// A rename or a checkout may leave the time of writing as it was.
		if time.Unix(stat.Ctim.Unix()).After(time.UnixMilli(spec.Submitted)) {
			changed = append(changed, name)
		}
	}
	return changed
}

func (a *attempt) tellOfChanges() {
	if len(a.changed) > 0 && (a.log != nil || !a.Spec.Quiet) {
		a.sayFirst("warning: " + display.Command(a.changed) + " changed while job " + string(a.Key) + " waited; it runs with what is there now")
	}
}
