package cli

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/task/snapshot"
)

// Python's Executor gathers calls, and may queue them long after they were submitted.
// So it has a hold of its own on a snapshot, and says when each sweep's first call came.
const (
	takeWord    = "--_take-snapshot"    // prints the hold, or nothing. --snapshot may follow
	releaseWord = "--_release-snapshot" // the hold follows

	callerHoldVariable = "_GPURUN_CALLER_HOLD"
	callerTimeVariable = "_GPURUN_CALLER_TIME" // in Unix milliseconds
)

// serveExecutor reports whether the arguments are an Executor's.
func (c *call) serveExecutor(args []string) (served bool, err error) {
	switch {
	case len(args) > 0 && args[0] == takeWord:
		return true, c.takeForExecutor(len(args) > 1)
	case len(args) == 2 && args[0] == releaseWord:
		snapshot.Hold(args[1]).Release("")
		return true, nil
	}
	return false, nil
}

func (c *call) takeForExecutor(asked bool) (err error) {
	spec := c.spec
	spec.Args, spec.Env, spec.Detached, spec.Snapshot = []string{"python"}, os.Environ(), true, asked
	spec.Dir, err = os.Getwd()
	if err == nil && !asked {
		err = c.readSnapshotSetting()
	}
	if err != nil || !spec.Snapshot {
		return err
	}
	if err := c.pinCode(spec, c.say); err != nil {
		return err
	}
	_, err = fmt.Print(spec.Copy)
	return err
}

// fromExecutor takes what an Executor says out of a job's environment. For any other job, it is no hold and now.
func fromExecutor(spec *job.Spec) (hold snapshot.Hold, submitted int64) {
	path, _ := spec.Env.Lookup(callerHoldVariable)
	text, _ := spec.Env.Lookup(callerTimeVariable)
	spec.Env = spec.Env.Without(callerHoldVariable, callerTimeVariable)
	submitted, err := strconv.ParseInt(text, 10, 64)
	if now := time.Now().UnixMilli(); err != nil || submitted > now {
		submitted = now
	}
	return snapshot.Hold(path), submitted
}
