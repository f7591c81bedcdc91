package job

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"gpurun/internal/job/sweep"
	"gpurun/internal/sys/wire"
	"gpurun/internal/text/display"
)

// Command is what a job runs, and in what surroundings.
type Command struct {
	Args    []string
	Shell   bool // Args is SHELL -c STRING
	Env     Env
	Dir     string
	Umask   int
	AppendN bool // --cx
	Input   Input

	Commit string // of Dir, when it was submitted
	Copy   string // its hold on a snapshot, once that has been taken
	Dirty  *bool  // the snapshot differs from Commit

	Sweep  wire.Raw // a sweep.Plan
	Runs   []int64  // of the sweep; none means all
	Params []string // of one run, as others may see them
	Shown  []string // Args of one run, or the command that a claim is for, likewise

	Secrets display.Secrets // among the sweep's values, which Args alone does not tell
}

// Input is the standard input of a task that cannot have the caller's own. The
// zero value is an empty one.
type Input struct {
	Text string
	File string
	Lost bool // there was some that could not be kept, so reading fails
}

// TaskArgs is the command for a task with so many GPUs.
func (s *Spec) TaskArgs(gpus int) []string {
	args, count := slices.Clone(s.Args), "model.n_gpus="+strconv.Itoa(gpus)
	script := s.Shell && len(args) == 3
	switch {
	case s.AppendN && script:
		args[2] = strings.TrimRight(args[2], " \t\n;") + " " + count // a further argument would only become $0
	case s.AppendN:
		args = append(args, count)
	}
	if script && !s.OldRules {
		return withPipefail(args[0], args[2])
	}
	return args
}

// withPipefail makes a pipeline fail if any of its commands does, so that
// `python train.py | tee log` does not hide a crash.
func withPipefail(shell, script string) []string {
	if shell == "bash" {
		return []string{shell, "-o", "pipefail", "-c", script}
	}
	// An older dash has no such option, and exits if it is asked for.
	return []string{shell, "-c", "(set -o pipefail) 2>/dev/null && set -o pipefail; " + script}
}

// explainBrokenPipe gives a reason to a failure that the same string would not have had at a prompt.
func (s *Spec) explainBrokenPipe(o Outcome) Outcome {
	const brokenPipe = 128 + int(syscall.SIGPIPE)
	pipeline := s.Shell && !s.OldRules && len(s.Args) == 3 && strings.Contains(s.Args[2], "|")
	if pipeline && o.Cause == Exited && o.Code == brokenPipe && o.Reason == "" {
		o.Reason = "a command wrote to a closed pipe, as in 'yes | head'; " +
			"to allow that, begin the string with 'set +o pipefail;'"
	}
	return o
}

// SetPlan makes the job a sweep.
func (c *Command) SetPlan(plan *sweep.Plan) error {
	data, err := json.Marshal(plan)
	c.Sweep, c.Secrets = wire.Raw(data), plan.Secrets(c.Args)
	return err
}

// Plan is the job's sweep, or nil.
func (c *Command) Plan() (*sweep.Plan, error) {
	if c.Sweep == "" {
		return nil, nil
	}
	plan := new(sweep.Plan)
	if err := json.Unmarshal([]byte(c.Sweep), plan); err != nil {
		return nil, fmt.Errorf("the sweep in its spec is damaged: %w", err)
	}
	return plan, nil
}

// RunList lists the numbers of the runs of a sweep whose plan has so many.
func (c *Command) RunList(planned int64) []int64 {
	if c.Runs != nil {
		return slices.Clone(c.Runs)
	}
	runs := make([]int64, planned)
	for i := range runs {
		runs[i] = int64(i + 1)
	}
	return runs
}
