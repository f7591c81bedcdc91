package cli

import (
	"fmt"
	"strings"
	"time"
)

const manualOpening = `.SH NAME
gpurun \- share a machine's GPUs between people, scripts and coding agents
.SH SYNOPSIS
.B gpurun
.RI [ OPTIONS ]
.RB [ \-\- ]
.I COMMAND
.RI [ ARG ...]
.br
.B gpurun
.BI \-\- ACTION
[...]
.SH DESCRIPTION
.B gpurun
waits its turn for GPUs, runs
.I COMMAND
with
.B CUDA_VISIBLE_DEVICES
set, and gives the GPUs back when the command's last process is gone.
It needs no daemon and no root.
.PP
Options end at the first word that is not one; all after it is the task's.
With no arguments it shows the status.
Its own words go to standard error.
.PP
While a job runs, Ctrl\-C warns, a second one stops the job, and a third kills it.
.SH OPTIONS
`

// Manual is the man page, in roff. Only the packaging calls it, so the linker
// leaves it out of gpurun itself.
func Manual(version string, date time.Time) string {
	var page strings.Builder
	fmt.Fprintf(&page, ".TH GPURUN 1 %s \"gpurun %s\" \"User Commands\"\n%s", date.UTC().Format(time.DateOnly), roff(version),
		manualOpening)
	entry := func(term, meaning string) { fmt.Fprintf(&page, ".TP\n\\fB%s\\fR\n%s\n", roff(term), roff(meaning)) }
	for _, group := range allFlags() {
		fmt.Fprintf(&page, ".SS %s\n", roff(group.title))
		for _, f := range group.flags {
			entry(f.synopsis(), f.usage)
		}
	}
	for _, section := range manualSections() {
		fmt.Fprintf(&page, ".SH %s\n", section.title)
		for _, e := range section.entries {
			entry(e[0], e[1])
		}
	}
	return page.String() + ".SH SEE ALSO\n.BR nvidia\\-smi (1),\nand the full manual in\n.IR /usr/share/doc/gpurun/docs .\n"
}

type manualSection struct {
	title   string
	entries [][2]string
}

func manualSections() []manualSection {
	return []manualSection{
		{"VALUES", [][2]string{
			{"GPUS", "1, 1,3, 0-3, GPU- and the start of a UUID, or CARD:MIG; as nvidia-smi counts"},
			{"TIME", "90s, 45m, 1h30m, 2d or 1:30:00"},
			{"WHEN", "local time: 09:00, 'thu 09:00', 2026-12-01, RFC 3339, or +2h"},
			{"SIZE", "10G or 512M, in powers of 1024; or 25% of the card"},
			{"JOB", "an id, ID.K for run K of a sweep, or a pattern over your jobs' names"},
		}},
		{"ENVIRONMENT", [][2]string{
			{"CUDA_VISIBLE_DEVICES", "set for the task. One that gpurun inherits limits its choice of GPUs"},
			{"GPURUN_JOB_ID, GPURUN_NUM, GPURUN_UUIDS", "set for the task: its job, and the number and UUIDs of its GPUs"},
			{"GPURUN_DIR", "the directory of a separate queue, with its own history and policy"},
			{"NO_COLOR", "turns colour off"},
		}},
		{"FILES", [][2]string{
			{"/tmp/gpurun/", "the queue"},
			{"/var/tmp/gpurun/", "the history"},
			{"/etc/gpurun.toml", "the machine's policy; without it, /var/tmp/gpurun/config.toml"},
			{"~/.config/gpurun/config.toml", "personal settings"},
			{"~/.local/state/gpurun/", "your jobs' specs and logs"},
		}},
		{"EXIT STATUS", [][2]string{
			{"the task's own", "it exited; 128+N if signal N ended it"},
			{"75", "gpurun gave up waiting"},
			{"124", "the time limit ended the task"},
			{"125", "gpurun refused or failed"},
			{"126, 127", "the command is not executable; it was not found"},
			{"143", "the job was cancelled"},
		}},
		{"EXAMPLES", helpExamples()},
	}
}

func helpExamples() (examples [][2]string) {
	for line := range strings.Lines(helpOpening) {
		if command, meaning, found := strings.Cut(strings.TrimSpace(line), "  "); found {
			examples = append(examples, [2]string{command, strings.TrimSpace(meaning)})
		}
	}
	return examples
}

// roff keeps what can be copied into a shell as it is.
func roff(text string) string {
	text = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "~", `\(ti`).Replace(text)
	if strings.HasPrefix(text, ".") {
		return `\&` + text
	}
	return text
}
