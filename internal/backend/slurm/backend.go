package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/program"
	"gpurun/status"
)

// OptionError says that an option has no meaning in Slurm.
type OptionError struct{ option, cause string }

func (e *OptionError) Error() string { return "--" + e.option + " does not work on Slurm" + e.cause }

// Accept implements backend.Backend. An option that is not listed here does not work.
func (d *Desk) Accept(spec *job.Spec, options []string) error {
	logged := spec.Detached || slices.Contains(options, "each") || slices.Contains(options, "sweep")
	for _, option := range options {
		refusal := &OptionError{option: option}
		switch option {
		case "slurm", "slurm-arg", "nodes", "cpus", "ram", "num", "model", "shell", "cx", "name", "time", "grace",
			"stop-signal", "tty", "log", "retry",
			"at", "after", "after-any", "detach", "each", "sweep", "max-parallel", "preemptible", "quiet", "dry-run",
			"json", "yes",
			"snapshot":
			continue
		case "max-wait", "no-wait":
			refusal.cause = " with -d or a sweep"
			if !logged {
				continue
			}
		case "prefer", "force", "exclude":
			refusal.cause = ", which chooses the GPUs itself"
		case "mem", "mps":
			refusal.cause = ", which hands out whole GPUs (for RAM, there is --ram)"
		case "priority":
			refusal.cause = ", which has its own priorities (--slurm-arg=--nice=N)"
		case "notify":
			refusal.cause = ", which sends its own mail (--slurm-arg=--mail-type=END)"
		}
		return refusal
	}
	if spec.Num == job.AllGPUs {
		return errors.New("-n all does not work on Slurm, whose nodes may differ; give a number")
	}
	if err := CheckArgs(spec.SlurmArgs); err != nil {
		return fmt.Errorf("--slurm-arg: %w", err)
	}
	if logged {
		return nil
	}
	typed := isTerminal(0) && spec.TTY != "never"
	if spec.TTY == "always" && spec.Nodes > 0 {
		return errors.New("--tty always does not go with --nodes, whose copies cannot share a terminal; leave it out")
	}
	if spec.TTY == "always" && !typed {
		return errors.New("--tty always on Slurm needs a terminal as standard input; leave it out")
	}
	d.terminal = spec.TTY == "always" || typed && isTerminal(1) && spec.Nodes == 0 && isPrompt(spec.Args)
	if typed {
		spec.TTY = "always" // srun only polls its input, which the front cannot see
	}
	return nil
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}

// isPrompt picks the commands that need a terminal on the node. Others go
// without, because through one srun would pass the first Ctrl-C to the task.
func isPrompt(args []string) bool {
	if len(args) == 0 {
		return false
	}
	if script, is := program.Interpreter(args); is {
		return script == 0 || slices.Contains(args[1:script], "-i") ||
			args[script-1] == "-m" && strings.HasSuffix(args[script], "pdb")
	}
	return slices.Contains(strings.Fields("gdb cuda-gdb htop top nvtop nvitop watch tmux screen vi vim nvim nano less"),
		filepath.Base(args[0]))
}

// Lately is the user's jobs in Slurm. It spares the controller if the last answer
// is recent enough for a screen that is redrawn.
func (d *Desk) Lately() []status.Job {
	if time.Since(d.asked) >= 10*time.Second {
		d.look()
	}
	return d.live
}

func (d *Desk) look() {
	var err error
	d.live, err = d.refresh()
	if err != nil {
		d.Queue.Warn(err.Error())
	}
	d.asked = time.Now()
}

// List implements backend.Backend.
func (d *Desk) List() (jobs []job.Listing, err error) {
	for _, j := range d.Lately() {
		jobs = append(jobs, job.Listing{
			Key: job.KeyOf(j), UID: os.Geteuid(), Name: j.Name, Submitted: j.Submitted, Holds: j.State != "waiting",
			Sweep: j.Sweep != nil,
		})
	}
	return jobs, nil
}

// Runs implements backend.Backend.
func (d *Desk) Runs(sweep state.Key) (runs []job.Listing) {
	id, _ := sweep.Split()
	j, err := d.load(id)
	if err != nil || j.plan == nil {
		return nil
	}
	started := map[state.Key]bool{}
	for _, live := range d.live {
		started[job.KeyOf(live)] = true
	}
	for _, run := range j.runs() {
		if key := state.NewKey(id, run); j.Settled[run] == "" && !started[key] {
			runs = append(runs, job.Listing{
				Key: key, UID: os.Geteuid(), Name: j.spec.RunName(j.plan, run), Submitted: time.UnixMilli(j.spec.Submitted),
				ToCome: true,
			})
		}
	}
	return runs
}

// Await implements backend.Backend.
func (d *Desk) Await(key state.Key, deadline time.Time) (ended bool) {
	for began := time.Now(); d.unended(key); d.look() {
		rest := pause(began)
		if !deadline.IsZero() {
			rest = min(rest, time.Until(deadline))
			if rest < 0 {
				return false
			}
		}
		time.Sleep(rest)
	}
	return true
}

// pause is how long to leave the controller alone, for one who has waited since then.
func pause(since time.Time) time.Duration {
	return min(max(time.Since(since)/10, 250*time.Millisecond), 30*time.Second)
}

// Ask implements backend.Backend.
func (d *Desk) Ask(key state.Key, action job.Action) (string, error) {
	switch action.Verb {
	case job.VerbCancel:
		return "", d.stop(key, "TERM", *cmp.Or(action.Grace, new(job.Unset)))
	case job.VerbAmend:
		return "", d.amend(key, action)
	case job.VerbPause, job.VerbResume:
		return d.pauseWaiting(key, action.Verb == job.VerbPause)
	}
	return "", fmt.Errorf("--%s does not work for job %s, which is in Slurm; see scontrol", action.Verb, key)
}
