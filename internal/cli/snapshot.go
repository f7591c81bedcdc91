package cli

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/code"
	"gpurun/internal/task/program"
	"gpurun/internal/task/snapshot"
	"gpurun/internal/user/config"
)

func setSnapshot(c *call, text string) (err error) {
	c.spec.Snapshot, err = strconv.ParseBool(text)
	if err != nil {
		return errors.New("write --snapshot, or --snapshot=false")
	}
	return nil
}

// readSnapshotSetting spares what is there to try edits out: a shell, a prompt or a notebook.
// A job inside another does as that one does.
func (c *call) readSnapshotSetting() error {
	spec := c.spec
	if os.Getenv(state.TagVariable) != "" || spec.Reserve || c.gave("snapshot") {
		return nil
	}
	personal, err := config.LoadPersonal()
	if err != nil {
		c.caution(err.Error()) // only --local gets this far
	}
	if personal.Snapshot {
		script, interpreter := program.Interpreter(spec.Args)
		prompts := interpreter && script == 0 && !spec.Logged()
		spec.Snapshot = !prompts && !c.jobs.Local.IsKernel(spec)
	}
	return nil
}

// pinCode is the last step before a job is queued. It notes the commit, and takes the snapshot.
func (c *call) pinCode(spec *job.Spec, say func(string)) error {
	if spec.Reserve {
		return nil
	}
	var hold snapshot.Hold
	var err error
	callers, submitted := fromExecutor(spec)
	switch outer := snapshot.Leave(spec); {
	case callers != "":
		hold, err = callers.Share(true)
	case outer != "" && (spec.Snapshot || !c.gave("snapshot")):
		hold, err = outer.Share(false)
	case spec.Snapshot:
		hold, err = c.takeSnapshot(spec, say)
	default:
		outer.Publish() // its directory may be one that the task has made
		spec.Commit, spec.Submitted = code.Head(code.Top(spec.Dir)), submitted
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot take a snapshot: %w, or use --snapshot=false", err)
	}
	report := hold.Report()
	spec.Snapshot, spec.Copy, spec.Commit, spec.Dirty = true, string(hold), report.Commit, report.Dirty
	return nil
}

func (c *call) takeSnapshot(spec *job.Spec, say func(string)) (snapshot.Hold, error) {
	request := snapshot.Request{Dir: spec.Dir, Base: c.jobs.Store.Snapshots(), Durable: spec.Detached}
	var warnings []string
	named := map[string]bool{}
	err := eachRun(spec, maxPreviews, func(run *job.Spec) error {
		known := len(named)
		for _, name := range code.Named(&run.Command) {
			named[name] = true
		}
		if len(named) > known {
			warnings = append(warnings, snapshot.Warnings(run)...)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	request.Named = slices.Collect(maps.Keys(named))
	request.Report = func() code.Report {
		trees, _ := c.jobs.Store.CodePlaces(0)
		return code.Describe(spec.Command, trees)
	}
	hold, err := snapshot.Take(request)
	if err != nil {
		return "", err
	}
	slices.Sort(warnings)
	for _, warning := range slices.Compact(warnings) {
		say("warning: " + warning)
	}
	if spec.Origin != 0 && !spec.Quiet {
		say(fmt.Sprintf("the rerun has a new snapshot, of the code as it is now, not as job %d had it", spec.Origin))
	}
	return hold, nil
}

// unpinCode follows a submission. Slurm may have a job in spite of an error, so its back end sees to its own.
func unpinCode(spec *job.Spec, refusal error) {
	switch {
	case refusal != nil && spec.Copy != "" && !spec.Slurm:
		snapshot.Hold(spec.Copy).Release("")
	case refusal == nil && spec.Detached && spec.Copy == "" && spec.Commit != "":
		code.AwaitClock(time.UnixMilli(spec.Submitted)) // so that the caller's next edit is seen to come later
	}
}
