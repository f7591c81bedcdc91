// Package framework keeps jobs that run side by side from meeting: each gets a
// rendezvous port of its own, is told its share in the frameworks' terms, and stays
// on its own GPUs, whatever a wrapper, a launcher's flag or a saved setting names.
//
// [Read] looks at the command, and at the scripts and settings that it names, so it
// may hang with a file system. [Command.Fit] touches nothing. It prefers variables,
// which also reach launchers inside scripts, and rewrites the command only where a
// launcher heeds none. A script is never rewritten.
package framework

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/job"
	"gpurun/internal/sys/shell"
	"gpurun/internal/text/display"
)

// A Grant is what a job has been given.
type Grant struct {
	GPUs []GPU
	Port string // "" if none could be had

	pending bool
}

// A GPU is one of the job's.
type GPU struct {
	Device   string // as CUDA_VISIBLE_DEVICES has it
	UUID     string
	ShareMiB int64 // 0 for the whole card
	TotalMiB int64 // 0 if unknown
}

// Pending stands for a grant that is yet to be made. Its words show only in what is said.
func Pending(gpus int) Grant {
	grant := Grant{Port: "<JOB_PORT>", pending: true}
	for i := range gpus {
		grant.GPUs = append(grant.GPUs, GPU{Device: fmt.Sprintf("<JOB_GPU_%d>", i)})
	}
	return grant
}

// A Launch is a command as it is to be run.
type Launch struct {
	Args     []string
	Settings []string // NAME=VALUE
	Unset    []string
	OwnPorts []int // that the user chose

	Added    []string // what the settings do, in a few words each
	Rewrites []string // what has changed in Args
	Warnings []string
	Risk     string // of a pending grant: why the real one may be refused
	Notice   string // about a container
}

// Env is the environment with the launch's changes.
func (l *Launch) Env(env job.Env) job.Env { return env.Without(l.Unset...).Add(l.Settings...) }

// Summary is what the start line says after the GPUs.
func (l *Launch) Summary() (summary string) {
	for _, clause := range slices.Concat(l.Added, l.Rewrites) {
		summary += "; " + clause
	}
	return summary
}

// A fitting is the work of one call of Fit.
type fitting struct {
	*Command
	Grant
	Launch
	devices []string
	renamed map[string]string // the GPUs that the command names, to the job's
	edits   []shell.Edit
}

// Fit fits the command to the grant. An error is a refusal, and says what to type.
func (c *Command) Fit(grant Grant) (*Launch, error) {
	f := &fitting{Command: c, Grant: grant}
	f.Args = c.args
	for _, g := range grant.GPUs {
		f.devices = append(f.devices, g.Device)
	}
	if !c.spec.OldRules {
		if err := f.keepToGPUs(); err != nil {
			return nil, err
		}
		f.givePort()
		f.giveRanks()
		f.tellShare()
	}
	if f.edits != nil {
		f.Args = strings.Split(shell.Apply(strings.Join(c.args, argumentEnd), f.edits), argumentEnd)
	}
	f.fitContainers()
	return &f.Launch, nil
}

func (f *fitting) set(name, value string) { f.Settings = append(f.Settings, name+"="+value) }

func (f *fitting) rewrite(said string, edits ...shell.Edit) {
	f.edits = append(f.edits, edits...)
	f.Rewrites = appendNew(f.Rewrites, display.Text(said))
}

func (f *fitting) warn(format string, args ...any) {
	f.Warnings = appendNew(f.Warnings, display.Text(fmt.Sprintf(format, args...)))
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// number is 0 for anything but a number that is written out.
func number(word string) int {
	n, _ := strconv.Atoi(word)
	return n
}

// computed reports whether only a shell can tell what the word will be.
func computed(word string) bool { return strings.ContainsAny(word, "$`") }
