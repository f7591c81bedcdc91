package cli

import (
	"fmt"
	"slices"
	"strings"
)

const helpOpening = `gpurun shares this machine's GPUs: it waits its turn, runs your command with
CUDA_VISIBLE_DEVICES set, and gives the GPUs back.

Examples:
  gpurun python train.py                           run on one GPU
  gpurun -d -n 2 python train.py                   queue it for two, and return
  gpurun --each lr=1e-3,1e-4 python train.py {lr}  a run for each value
  gpurun --status                                  see who has what

Usage:
  gpurun [OPTIONS] [--] COMMAND [ARG...]
  gpurun --ACTION [...]
`

const helpSkipping = `
Most people can skip the groups Pre-emption, The machine, Insight and Slurm.
`

const helpValues = `
Values:
  GPUS  1, 1,3, 0-3, GPU-<start of its UUID>, or CARD:MIG; as nvidia-smi counts
  TIME  90s, 45m, 1h30m, 2d or 1:30:00
  JOB   an id, ID.K for run K of a sweep, or a pattern over your jobs' names
  WHEN  09:00, 5pm, 'tomorrow 9am', 'thu 09:00', yesterday, 2026-12-01 or +2h
`

const helpClosing = `
Ctrl-C warns, a second one stops the job, and a third kills it.
Exit codes: the task's own; 75 gave up waiting; 124 out of time; 125 gpurun
refused or failed; 126 not executable; 127 not found; 143 cancelled.
`

// synopsis is a flag as the help and the man page head it.
func (f *flag) synopsis() string {
	text := strings.TrimSpace("--" + f.long + " " + f.value)
	if f.short != "" {
		text = "-" + f.short + ", " + text
	}
	return text
}

// everyday are the flags that fit on one screen with the examples.
const everyday = "num prefer force mem shell name time retry max-wait detach each after " +
	"status logs wait cancel history rerun release doctor"

func (c *call) help(words []string) error {
	var text strings.Builder
	text.WriteString(helpOpening)
	row := func(f *flag) { fmt.Fprintf(&text, "  %-20s  %s\n", f.synopsis(), f.usage) }
	if !slices.Contains(words, "all") {
		text.WriteString("\nEveryday flags (gpurun --help all has the rest):\n")
		for name := range strings.FieldsSeq(everyday) {
			row(c.flags.find(name))
		}
		return c.print(text.String() + helpClosing)
	}
	text.WriteString(helpSkipping)
	for _, group := range c.flags {
		fmt.Fprintf(&text, "\n%s:\n", group.title)
		for i := range group.flags {
			row(&group.flags[i])
		}
	}
	return c.print(text.String() + helpValues + helpClosing)
}
