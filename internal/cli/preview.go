package cli

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"gpurun/internal/job"
	"gpurun/internal/task/framework"
	"gpurun/internal/text/display"
)

// A sweep may have 100,000 runs, each with a script to read and remarks of its own. Any that is
// not previewed is still judged at its start.
const maxPreviews, maxRemarks = 256, 20

// eachRun visits the job, or a sweep's first runs.
func eachRun(spec *job.Spec, limit int, visit func(*job.Spec) error) error {
	plan, err := spec.Plan()
	if err != nil {
		return err
	}
	if plan == nil {
		return visit(spec)
	}
	runs := spec.RunList(int64(plan.Len()))
	for _, run := range runs[:min(limit, len(runs))] {
		if err := visit(spec.Run(plan, run)); err != nil {
			return fmt.Errorf("run %d: %w", run, err)
		}
	}
	return nil
}

// preview is a job's start as far as it can be told before the job has its GPUs.
func preview(spec *job.Spec) (*framework.Launch, error) {
	count := max(spec.Num, len(spec.Force), 1)
	if spec.Num == 0 {
		count = 0
	}
	grant := framework.Pending(count)
	for i := range grant.GPUs {
		if len(spec.Force) == count {
			grant.GPUs[i].Device = spec.Force[i]
		}
	}
	launch, err := framework.Read(spec, count).Fit(grant)
	// Only the pool knows how many GPUs these will have.
	if uncounted := spec.Num == job.AllGPUs || spec.Num == job.NumUnsaid && (spec.Borrow != "" || spec.Slurm); uncounted &&
		err != nil {
		return &framework.Launch{}, nil
	}
	return launch, err
}

// checkStart refuses now what would be refused after the wait, and warns of what would
// otherwise show only in a log. Slurm's backend does the same once it has counted the GPUs.
func (c *call) checkStart(spec *job.Spec) error {
	if spec.Slurm || spec.Reserve {
		return nil
	}
	var warned []string
	return eachRun(spec, maxPreviews, func(run *job.Spec) error {
		launch, err := preview(run)
		if err != nil {
			return err
		}
		warnings := []string{launch.Risk}
		if spec.Logged() {
			warnings = append(warnings, launch.Warnings...)
		}
		for _, warning := range warnings {
			if warning != "" && len(warned) < maxRemarks && !slices.Contains(warned, warning) {
				warned = append(warned, warning)
				c.caution(warning)
			}
		}
		return nil
	})
}

// printCommands is --dry-run. Standard output has the commands as they were
// given, which a shell can run. What their start would add goes to standard error.
func (c *call) printCommands(spec *job.Spec) error {
	c.reported = true
	var remarks []string
	err := eachRun(spec, maxPreviews, func(run *job.Spec) error {
		launch, err := preview(run)
		if err != nil {
			return err
		}
		for _, remark := range describeLaunch(launch) {
			if len(remarks) < maxRemarks && !slices.Contains(remarks, remark) {
				remarks = append(remarks, remark)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	err = eachRun(spec, math.MaxInt, func(run *job.Spec) error {
		words := run.TaskArgs(max(spec.Num, len(spec.Force), 1))
		for i, word := range words {
			words[i] = display.Quote(word)
		}
		fmt.Fprintln(out, display.Text(strings.Join(words, " ")))
		return nil
	})
	err = errors.Join(err, out.Flush())
	for _, remark := range remarks {
		c.tell("%s", remark)
	}
	return err
}

func describeLaunch(launch *framework.Launch) (remarks []string) {
	if launch.Settings != nil {
		remarks = append(remarks, "at the start: set "+strings.Join(launch.Settings, " "))
	}
	if launch.Unset != nil {
		remarks = append(remarks, "at the start: unset "+strings.Join(launch.Unset, " "))
	}
	for _, rewrite := range launch.Rewrites {
		remarks = append(remarks, "at the start: "+rewrite)
	}
	if launch.Notice != "" {
		remarks = append(remarks, "at the start: "+launch.Notice)
	}
	for _, warning := range append(launch.Warnings, launch.Risk) {
		if warning != "" {
			remarks = append(remarks, "warning: "+warning)
		}
	}
	return remarks
}
