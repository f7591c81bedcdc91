package cli

import (
	"fmt"
	"strings"
)

const helpOpening = `gpurun shares this machine's GPUs: it waits its turn, runs your command with
CUDA_VISIBLE_DEVICES set, and gives the GPUs back.

Examples:
  gpurun -n 2 python train.py                      run on two GPUs
  gpurun -d --name big python train.py             queue it and return
  gpurun --each lr=1e-3,1e-4 python train.py {lr}  a run for each value
  gpurun -m 10G python eval.py                     share a GPU
  gpurun --status                                  see who has what

Usage:
  gpurun [OPTIONS] [--] COMMAND [ARG...]
  gpurun --ACTION [...]
`

const helpClosing = `
Values:
  GPUS  1, 1,3, 0-3, GPU-<start of its UUID>, or CARD:MIG; as nvidia-smi counts
  TIME  90s, 45m, 1h30m, 2d or 1:30:00
  JOB   an id, ID.K for run K of a sweep, or a pattern over your jobs' names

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

func (c *call) help([]string) error {
	var text strings.Builder
	text.WriteString(helpOpening)
	for _, group := range c.flags {
		fmt.Fprintf(&text, "\n%s:\n", group.title)
		for _, f := range group.flags {
			fmt.Fprintf(&text, "  %-20s  %s\n", f.synopsis(), f.usage)
		}
	}
	return c.print(text.String() + helpClosing)
}
