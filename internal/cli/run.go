package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
	"gpurun/internal/user/logfile"
	"gpurun/status"
)

// prepare completes the spec, and refuses what can be refused without the pool.
func (c *call) prepare() error {
	spec := c.spec
	spec.Umask = unix.Umask(0o077)
	unix.Umask(spec.Umask)
	spec.Env = job.Env(os.Environ()).Without(terminal.FrontVariable, presetVariable)
	if spec.Detached {
		spec.Env = spec.Env.OutsideJob()
	}
	var err error
	spec.Dir, err = os.Getwd()
	if err != nil && spec.Detached {
		return fmt.Errorf("cannot tell the current directory (%w); cd to one that exists", err)
	}
	if spec.Log != "" && !filepath.IsAbs(spec.Log) {
		spec.Log = spec.Dir + "/" + spec.Log // not cleaned: after a link, .. is the kernel's to follow
	}
	place := func() error { return c.jobs.Place(spec, c.optionNames()) }
	for _, step := range []func() error{
		c.checkMixture, c.startLater, place, c.composeCommand, c.readSnapshotSetting, c.keepInput, c.nameJobs,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) sweeps() bool { return c.sweepFile != "" || c.each != nil }

func (c *call) checkMixture() error {
	for _, name := range []string{"force", "prefer", "model", "mem", "mps", "borrow", "cuda-checkpoint"} {
		if c.spec.Num == 0 && c.gave(name) {
			return fmt.Errorf("--%s needs a GPU, and -n 0 asks for none; leave one of them out", name)
		}
	}
	for _, pair := range [][2]string{
		{"each", "sweep"}, {"shell", "sweep"}, {"no-wait", "max-wait"}, {"borrow", "preemptible"},
		{"borrow", "each"}, {"borrow", "sweep"}, {"borrow", "after"}, {"borrow", "after-any"},
	} {
		if c.gave(pair[0]) && c.gave(pair[1]) {
			return fmt.Errorf("--%s does not go with --%s; leave one of them out", pair[0], pair[1])
		}
	}
	switch {
	case c.spec.TTY == "always" && (c.spec.Detached || c.sweeps()):
		return errors.New("--tty always does not go with -d or a sweep, whose output goes to a log; leave it out")
	case c.gave("max-parallel") && !c.sweeps():
		return errors.New("--max-parallel limits a sweep; add --each or --sweep, or leave it out")
	case c.gave("max-fails") && !c.sweeps():
		return errors.New("--max-fails ends a sweep; add --each or --sweep, or leave it out")
	case c.sweepFile != "" && len(c.spec.Args) > 0:
		return fmt.Errorf("--sweep takes its commands from the file; leave out %s", display.Command(c.spec.Args))
	case c.spec.AutoMemory && (c.spec.Reserve || c.borrow != nil):
		return errors.New("-m auto needs a command of its own to measure; give a size")
	case c.spec.Reserve && c.spec.Num == 0:
		return errors.New("-n 0 would reserve nothing; ask for a GPU or more")
	}
	return nil
}

// nameJobs finds the jobs that --after and --borrow name.
func (c *call) nameJobs() (err error) {
	c.spec.After, err = c.dependencies(c.after, true)
	if err != nil {
		return fmt.Errorf("--after: %w", err)
	}
	c.spec.AfterAny, err = c.dependencies(c.afterAny, false)
	if err != nil {
		return fmt.Errorf("--after-any: %w", err)
	}
	if c.borrow != nil {
		c.spec.Borrow, err = c.findOne(c.borrow)
	}
	return err
}

// dependencies leaves out what a name means and makes no difference any more.
func (c *call) dependencies(words []string, mustSucceed bool) (keys []state.Key, err error) {
	if len(words) == 0 {
		return nil, nil
	}
	matches, err := c.find(words)
	if err != nil {
		return nil, err
	}
	ours := c.enclosing()
	for _, m := range matches {
		if m.Ended != nil && (!mustSucceed || m.Ended.State == history.Succeeded) {
			continue
		}
		if slices.Contains(ours, m.Key) {
			return nil, fmt.Errorf("this command is part of job %s, so it cannot wait for that job; leave it out", m.Key)
		}
		if _, live := c.jobs.Live(m.Key); !live && m.Ended == nil && m.Key.Sweep() != "" {
			_, err = c.outcome(m.Key, c.jobs.Ended([]state.Key{m.Key}))
		}
		err = errors.Join(err, c.jobs.CheckAfter(c.spec, m.Key))
		if err != nil {
			return nil, err
		}
		keys = append(keys, m.Key)
		if m.Ended != nil {
			break // one failure is enough
		}
	}
	return keys, nil
}

func (c *call) run() (err error) {
	if c.dryRun {
		return c.printCommands(c.spec)
	}
	if err := c.checkStart(c.spec); err != nil {
		return err
	}
	options := terminal.Options{TTY: c.spec.TTY, Prefix: job.Prefix, Quiet: c.spec.Quiet}
	if c.sweeps() || c.spec.Reserve {
		options.TTY = "never" // a sweep's runs write to logs
	} else {
		options.Copy, err = c.openCopies()
	}
	if err != nil {
		return err
	}
	if c.jobs.Queue != nil {
		c.jobs.Queue.CloseProbe()
	}
	if c.spec.Detached {
		id, err := c.submit(c.spec)
		if err != nil {
			return err
		}
		c.tellOfLaterStart(id)
		return c.printIDs([]int64{id})
	}
	b, err := c.jobs.For(c.spec)
	if err != nil {
		return err
	}
	c.result, err = terminal.Keep(options, func(console *terminal.Console) (terminal.Result, error) {
		c.console = console
		err := c.pinCode(c.spec, console.Say)
		if err == nil {
			c.result, err = b.Run(c.spec, console)
			unpinCode(c.spec, err)
		}
		if err != nil {
			c.fail(err) // while there is a console to say it
		}
		return c.result, nil
	})
	return err
}

// presetVariable tells a front's keeper the id that the front has taken.
const presetVariable = "_GPURUN_ID"

// openCopies opens what else is to get the output of a job in the foreground: the
// file of --log, and for -m auto, which must see why a task fails, the job's own log.
func (c *call) openCopies() (copies io.Writer, err error) {
	spec := c.spec
	named := strings.Contains(spec.Log, "{id}")
	if spec.Detached && named || spec.Log == "" && (spec.Detached || !spec.AutoMemory) {
		return nil, nil
	}
	if preset := os.Getenv(presetVariable); terminal.Fronted() {
		spec.Preset, _ = strconv.ParseInt(preset, 10, 64) // there may be none
	} else if !spec.Detached && (named || spec.AutoMemory) {
		spec.Preset, err = c.jobs.NewID()
		if err != nil {
			return nil, err
		}
		os.Setenv(presetVariable, fmt.Sprint(spec.Preset))
	}
	var files []io.Writer
	if spec.Log != "" {
		file, err := logfile.OpenCopy(spec.LogFile(state.NewKey(spec.Preset, 0)))
		if err != nil {
			return nil, fmt.Errorf("--log: %s; name a file that you can write", display.Text(err.Error()))
		}
		files = append(files, file)
	}
	// What goes to a terminal is in the log already.
	if _, err := unix.IoctlGetTermios(2, unix.TCGETS); err != nil && spec.AutoMemory && !spec.Detached && !terminal.Fronted() {
		if log, err := c.jobs.Store.OpenLog(spec.Preset, 0); err == nil {
			files = append(files, logfile.New(log))
		}
	}
	if files == nil {
		return nil, nil
	}
	return io.MultiWriter(files...), nil
}

// submit queues a detached job.
func (c *call) submit(spec *job.Spec) (id int64, err error) {
	b, err := c.jobs.For(spec)
	if err != nil {
		return 0, err
	}
	if err := c.pinCode(spec, c.say); err != nil {
		return 0, err
	}
	id, err = b.Submit(spec, c.say)
	unpinCode(spec, err)
	return id, err
}

func (c *call) printIDs(ids []int64) error {
	if c.json {
		return c.printJSON(map[string]any{"version": status.Version, "ids": append([]int64{}, ids...)})
	}
	var text []byte
	for _, id := range ids {
		text = fmt.Appendln(text, id)
	}
	return c.print(string(text))
}
