package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/text/value"
)

// A flag is an option or an action. The help, the man page, the completions and
// the parser all read this one table.
type flag struct {
	long, short string
	value       string // what follows it, as the help names it. In brackets it may be left out
	usage       string

	set  func(c *call, text string) error    // for an option
	with string                              // what the option goes with: actions, or "run"
	do   func(c *call, words []string) error // for an action, whose value may be several words
}

type group struct {
	title string
	flags []flag
}

// options holds what is no part of a job's spec.
type options struct {
	actions []*flag
	words   map[string][]string // by action
	given   []*flag             // the options
	texts   []string            // and their values

	shell           *string
	each            []string
	sweepFile       string
	after, afterAny []string
	borrow          []string
	declare         *int

	json, yes, follow bool
	failed, succeeded bool
	last              *int
	order             order
	user              string
	since, until      time.Time
	at                time.Time
	hosts             *[]string // empty for those in my settings
	tail              *int
	csv, dryRun       bool
	reported          bool // something has gone to standard output
}

const (
	run      = "run"
	claiming = "run reserve"
	sizing   = "run reserve rerun"
	anything = "*"
)

// table is every flag. Actions reach it through their call, since it refers to them.
type table []group

func allFlags() table {
	return table{
		{"Choosing GPUs", choosingFlags}, {"Running", runningFlags}, {"Waiting", waitingFlags},
		{"Detached jobs and sweeps", detachedFlags}, {"Pre-emption", preemptionFlags},
		{"Jobs", jobFlags}, {"The machine", machineFlags},
		{"Insight", insightFlags}, {"Slurm", slurmFlags}, {"Other", otherFlags},
	}
}

var choosingFlags = []flag{
	{long: "num", short: "n", value: "N", usage: "how many GPUs: a number, 0 or all (default 1)", with: sizing, set: setNum},
	{long: "prefer", short: "p", value: "GPUS", usage: "these first, in this order, if they are free", with: claiming,
		set: func(c *call, text string) error { return addGPUs(&c.spec.Prefer, text) }},
	{long: "force", short: "f", value: "GPUS", usage: "wait for these; without -n, exactly these", with: claiming,
		set: func(c *call, text string) error { return addGPUs(&c.spec.Force, text) }},
	{long: "exclude", short: "x", value: "GPUS", usage: "never these", with: claiming,
		set: func(c *call, text string) error { return addGPUs(&c.spec.Exclude, text) }},
	{long: "model", value: "TEXT", usage: "only cards whose name contains TEXT", with: sizing,
		set: func(c *call, text string) error { return setText(&c.spec.Model, text) }},
	{
		long: "mem", short: "m", value: "SIZE", usage: "a share of each GPU, such as 10G, 25% or auto", with: sizing,
		set: setMemory,
	},
	{long: "cpus", value: "N", usage: "the CPUs that it needs; it waits until they fit", with: "run rerun",
		set: func(c *call, text string) error { return setNumber(&c.spec.CPUs, text, 1, 1<<20) }},
	{long: "ram", value: "SIZE", usage: "the host memory that it needs, likewise", with: "run rerun", set: setRAM},
	{long: "mps", usage: "run under CUDA MPS, which also enforces --mem", with: run,
		set: func(c *call, _ string) error { return turnOn(&c.spec.MPS) }},
}

var runningFlags = []flag{
	{long: "shell", short: "c", value: "STRING", usage: "run STRING with bash -o pipefail -c", with: run,
		set: func(c *call, text string) error { c.shell = new(""); return setText(c.shell, text) }},
	{long: "cx", usage: "append model.n_gpus=N to the arguments", with: run,
		set: func(c *call, _ string) error { return turnOn(&c.spec.AppendN) }},
	{long: "name", value: "TEXT", usage: "a label, by which the job can be named later", with: "run reserve drain",
		set: func(c *call, text string) error { return setText(&c.spec.Name, text) }},
	{long: "time", short: "t", value: "TIME", usage: "stop the task after this much running time", with: "run amend rerun",
		set: func(c *call, text string) error { return setDuration(&c.spec.Limit, text) }},
	{long: "grace", value: "TIME", usage: "time to stop in (default 30s; 5m at -t or pre-emption)", with: "run cancel",
		set: func(c *call, text string) error { return setDuration(&c.spec.Grace, text) }},
	{long: "stop-signal", value: "SIGNAL", usage: "how the task is asked to stop (default TERM)", with: run,
		set: func(c *call, text string) (err error) {
			c.spec.StopSignal, err = value.Signal(text)
			c.spec.ExactSignal = true
			return err
		}},
	{long: "tty", value: "MODE", usage: "a terminal for the task: auto, always or never", with: run,
		set: func(c *call, text string) error { return setChoice(&c.spec.TTY, text, "auto", "always", "never") }},
	{long: "log", value: "FILE", usage: "also append the output to FILE", with: run,
		set: func(c *call, text string) error { return setText(&c.spec.Log, text) }},
	{long: "retry", value: "N", usage: "retry a failure up to N times; quick ones back off", with: "run rerun",
		set: func(c *call, text string) error { return setNumber(&c.spec.Retry, text, 0, 1_000_000) }},
	{long: "snapshot", usage: "run the code as it is now, whatever is edited later", with: "run rerun", set: setSnapshot},
	{long: "dry-run", usage: "print each command that would run, and queue nothing", with: "run rerun",
		set: func(c *call, _ string) error { return turnOn(&c.dryRun) }},
	{long: "notify", usage: "tell me when it starts after a wait, and when it ends", with: run, set: setNotify},
}

var waitingFlags = []flag{
	{long: "priority", short: "P", value: "N", usage: "higher goes first (default 0)", with: "run reserve amend rerun",
		set: func(c *call, text string) error { return setNumber(&c.spec.Priority, text, -1_000_000, 1_000_000) }},
	{long: "max-wait", value: "TIME", usage: "give up after this long, with exit code 75", with: "run reserve wait",
		set: func(c *call, text string) error { return setDuration(&c.spec.MaxWait, text) }},
	{long: "no-wait", usage: "give up unless it can start now", with: claiming,
		set: func(c *call, _ string) error { c.spec.MaxWait = 0; return nil }},
	{long: "at", value: "WHEN", usage: "start no sooner; with --reserve or --drain, begin then", with: "run reserve drain",
		set: func(c *call, text string) (err error) { c.at, err = value.Future(text, time.Now()); return err }},
	{long: "after", value: "JOBS", usage: "start once these have succeeded", with: claiming,
		set: func(c *call, text string) error { return addJobs(&c.after, text) }},
	{long: "after-any", value: "JOBS", usage: "start once these have ended", with: claiming,
		set: func(c *call, text string) error { return addJobs(&c.afterAny, text) }},
}

var detachedFlags = []flag{
	{long: "detach", short: "d", usage: "queue it, print its id, and return", with: run,
		set: func(c *call, _ string) error { return turnOn(&c.spec.Detached) }},
	{long: "each", value: "NAME=VALUES", usage: "a run per value, put in for {NAME}; repeat for a grid", with: run,
		set: func(c *call, text string) error { c.each = append(c.each, text); return nil }},
	{long: "sweep", value: "FILE", usage: "a run per line, each a shell command; - is stdin", with: run,
		set: func(c *call, text string) error { return setText(&c.sweepFile, text) }},
	{long: "max-parallel", value: "N", usage: "at most N runs of a sweep at once", with: "run amend rerun",
		set: func(c *call, text string) error { return setNumber(&c.spec.MaxParallel, text, 1, 100_000) }},
	{long: "max-fails", value: "N", usage: "start no more runs of a sweep once N have failed", with: "run rerun",
		set: func(c *call, text string) error { return setNumber(&c.spec.MaxFails, text, 1, 100_000) }},
	{long: "restore", usage: "queue my detached jobs again after a crash or reboot", do: (*call).restore},
	{long: "autostart", value: "on|off", usage: "do that at each login", do: (*call).autostart},
}

var preemptionFlags = []flag{
	{long: "preemptible", usage: "use idle GPUs, and give way to any other job", with: run,
		set: func(c *call, _ string) error { return turnOn(&c.spec.Preemptible) }},
	{long: "borrow", value: "JOB", usage: "pause that job, run on its GPUs, and resume it", with: run,
		set: func(c *call, text string) error { return addJobs(&c.borrow, text) }},
	{long: "cuda-checkpoint", usage: "this job may be paused with NVIDIA's cuda-checkpoint", with: run,
		set: func(c *call, _ string) error { return turnOn(&c.spec.Checkpoint) }},
	{long: "pause", value: "[JOB]", usage: "pause a job, or the top of the gpu_pause stack", do: (*call).pause},
	{long: "resume", value: "[JOB]", usage: "let it go on", do: (*call).resume},
	{long: "vacate", value: "[GPUS]", usage: "clear these GPUs of jobs until --release", do: (*call).vacate},
}

var jobFlags = []flag{
	{
		long: "status", short: "s", value: "[JOB]", usage: "GPUs, running and waiting jobs; or one job in full",
		do: (*call).status,
	},
	{long: "logs", value: "[JOB]", usage: "print its output; with -q, without gpurun's lines", do: (*call).logs},
	{long: "follow", usage: "with --logs: go on until it ends", with: "logs",
		set: func(c *call, _ string) error { return turnOn(&c.follow) }},
	{long: "tail", value: "N", usage: "with --logs: only the last N lines", with: "logs",
		set: func(c *call, text string) error { c.tail = new(0); return setNumber(c.tail, text, 0, math.MaxInt32) }},
	{long: "attach", value: "[JOB]", usage: "come back to one of my jobs", do: (*call).attach},
	{long: "wait", value: "[JOBS]", usage: "wait for them, or for all of mine", do: (*call).wait},
	{long: "cancel", value: "JOBS", usage: "stop signal, grace period, SIGKILL", do: (*call).cancel},
	{long: "amend", value: "JOB", usage: "with -P, -t or --max-parallel: change a job that has not ended", do: (*call).amend},
	{long: "rerun", value: "JOBS", usage: "queue it again; of a sweep, what did not succeed", do: (*call).rerun},
	{long: "history", value: "[JOB]", usage: "jobs that have ended; or that job, or that sweep's runs", do: (*call).history},
	{long: "last", value: "N", usage: "with --history: how many; 0 is all", with: "history",
		set: func(c *call, text string) error { c.last = new(0); return setNumber(c.last, text, 0, math.MaxInt32) }},
	{long: "sort", value: "NAME", usage: "by NAME in the runs' output, lowest first; -NAME, highest",
		with: "history status", set: setSort},
	{long: "failed", usage: "with --history: those that did not succeed", with: "history",
		set: func(c *call, _ string) error { return turnOn(&c.failed) }},
	{long: "succeeded", usage: "with --history: those that did", with: "history",
		set: func(c *call, _ string) error { return turnOn(&c.succeeded) }},
	{long: "user", value: "USER", usage: "only theirs; all is everybody", with: "history status usage wait cancel reserve",
		set: func(c *call, text string) error { return setText(&c.user, text) }},
	{long: "since", value: "WHEN", usage: "with --history or --usage: from then, or that long ago", with: "history usage",
		set: func(c *call, text string) (err error) { c.since, err = value.Past(text, time.Now()); return err }},
	{long: "until", value: "WHEN", usage: "with --history or --usage: up to then", with: "history usage",
		set: func(c *call, text string) (err error) { c.until, err = value.Past(text, time.Now()); return err }},
	{long: "csv", usage: "with --status, --history or --usage: report in CSV", with: "history usage status",
		set: func(c *call, _ string) error { return turnOn(&c.csv) }},
}

var machineFlags = []flag{
	{
		long: "init", short: "i", value: "N|auto", usage: "make the pool GPUs 0 to N-1, or what the driver finds",
		set: setDeclare, do: (*call).init,
	},
	{
		long: "reserve", value: "TIME", usage: "hold GPUs with no command; prints a line for eval", set: setReserve,
		do: (*call).reserve,
	},
	{long: "drain", value: "[GPUS]", usage: "start nothing more there until --release", do: (*call).drain},
	{
		long: "release", short: "r", value: "GPUS", usage: "free these of claims and drains; it kills nothing",
		do: (*call).release,
	},
	{long: "yes", usage: "with --release: other people's too", with: "release",
		set: func(c *call, _ string) error { return turnOn(&c.yes) }},
}

var insightFlags = []flag{
	{long: "watch", usage: "the status, live, with load bars; q quits", do: (*call).watch},
	{long: "usage", usage: "GPU-hours, idle time, energy and waits per user (last 7d)", do: (*call).usage},
	{long: "web", value: "[ADDR]", usage: "serve a read-only page (default 127.0.0.1:8077)", do: (*call).web},
	{long: "metrics", usage: "the status as Prometheus text", do: (*call).metrics},
	hostsFlag,
	{long: "doctor", usage: "check this machine, and say how to mend what is wrong", do: (*call).doctor},
}

var slurmFlags = []flag{
	{long: "slurm", usage: "hand the job to Slurm", with: "run status logs wait cancel history rerun",
		set: func(c *call, _ string) error { return turnOn(&c.spec.Slurm) }},
	{long: "slurm-arg", value: "ARG", usage: "pass ARG to srun or sbatch, as in --slurm-arg=--partition=gpu", with: run,
		set: func(c *call, text string) error {
			c.spec.Slurm, c.spec.SlurmArgs = true, append(c.spec.SlurmArgs, text)
			return setText(new(string), text)
		}},
	{long: "nodes", value: "N", usage: "run once on each of N nodes, each with -n GPUs", with: run,
		set: func(c *call, text string) error {
			c.spec.Slurm = true
			return setNumber(&c.spec.Nodes, text, 1, 100_000)
		}},
	{long: "local", usage: "run on this machine, despite slurm = true in my settings", with: run,
		set: func(*call, string) error { return nil }},
}

var otherFlags = []flag{
	{long: "json", usage: "report in JSON",
		with: "status history usage doctor wait release cancel amend drain vacate pause resume restore rerun reserve " +
			"autostart init",
		set: func(c *call, _ string) error { return turnOn(&c.json) }},
	{long: "quiet", short: "q", usage: "say nothing but errors", with: anything,
		set: func(c *call, _ string) error { return turnOn(&c.spec.Quiet) }},
	{long: "hook", value: "[install|remove]", usage: "keep a coding agent's GPU commands in the queue", do: (*call).hook},
	{long: "completion", value: "SHELL", usage: "print the completion script for bash, zsh or fish", do: (*call).completion},
	{long: "version", usage: "print the version, and how it was built", do: (*call).version},
	{long: "help", short: "h", value: "[all]", usage: "the everyday flags, or all of them", do: (*call).help},
}

func turnOn(p *bool) error {
	*p = true
	return nil
}

func setText(p *string, text string) error {
	*p = text
	if strings.TrimSpace(text) == "" {
		return errors.New("the value is empty; give one, or leave the option out")
	}
	return nil
}

func setChoice(p *string, text string, choices ...string) error {
	*p = text
	if !slices.Contains(choices, text) {
		return fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
	}
	return nil
}

func setNumber(p *int, text string, least, most int) (err error) {
	*p, err = strconv.Atoi(text)
	if err != nil || *p < least || *p > most {
		return fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
	}
	return nil
}

func setDuration(p *time.Duration, text string) (err error) {
	*p, err = value.Duration(text)
	return err
}

func setNum(c *call, text string) error {
	c.spec.Num = job.AllGPUs
	if text != "all" && setNumber(&c.spec.Num, text, 0, state.MaxGPUs) != nil {
		return fmt.Errorf("%q is not a number of GPUs; give 0 to %d, or all (to name GPUs, use --force)", text, state.MaxGPUs)
	}
	return nil
}

func setDeclare(c *call, text string) error {
	c.declare = new(0)
	if text != "auto" && setNumber(c.declare, text, 1, state.MaxGPUs) != nil {
		return fmt.Errorf("%q is not a count of GPUs; give 1 to %d, or auto to ask the driver", text, state.MaxGPUs)
	}
	return nil
}

func setReserve(c *call, text string) error {
	c.spec.Reserve = true
	if err := setDuration(&c.spec.Limit, text); err != nil || c.spec.Limit > 0 {
		return err
	}
	return errors.New("a reservation must last a while; give a time such as 2h")
}

func setMemory(c *call, text string) error {
	c.spec.AutoMemory = text == "auto"
	if c.spec.AutoMemory {
		c.spec.MemoryMiB, c.spec.Fraction = 0, 0
		return nil
	}
	size, err := value.ParseSize(text)
	c.spec.MemoryMiB, c.spec.Fraction = size.MiB, 0
	if size.Percent > 0 {
		c.spec.Fraction = max(int64(size.Percent*state.WholeCard/100), 1)
	}
	return err
}

func setRAM(c *call, text string) error {
	size, err := value.ParseSize(text)
	c.spec.RAMMiB = size.MiB
	if err == nil && size.Percent > 0 {
		return errors.New("give a size, such as 32G")
	}
	return err
}

func addGPUs(names *[]string, text string) error {
	gpus, err := value.GPUs(text)
	for _, g := range gpus {
		if !slices.Contains(*names, g.String()) {
			*names = append(*names, g.String())
		}
	}
	return err
}

// addJobs keeps the text as it is, since it may be a name with a comma in it.
func addJobs(words *[]string, text string) error {
	*words = append(*words, text)
	return setText(new(string), text)
}
