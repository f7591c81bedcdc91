package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/backend/local"
	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/task/supervise"
	"gpurun/internal/view/display"
)

// prepare completes the spec, and refuses what can be refused without the pool.
func (c *call) prepare() error {
	spec := c.spec
	spec.Umask = unix.Umask(0o077)
	unix.Umask(spec.Umask)
	if spec.Env = os.Environ(); spec.Detached {
		spec.Env = local.OutsideJob(spec.Env)
	}
	var err error
	if spec.Dir, err = os.Getwd(); err != nil && spec.Detached {
		return fmt.Errorf("cannot tell the current directory (%w); cd to one that exists", err)
	}
	if spec.Log != "" && !filepath.IsAbs(spec.Log) {
		spec.Log = filepath.Join(spec.Dir, spec.Log)
	}
	for _, step := range []func() error{c.checkMixture, c.choosePlace, c.composeCommand, c.nameJobs, c.refuseAfterSlurm} {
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
	case c.tty == "always" && (c.spec.Detached || c.sweeps()):
		return errors.New("--tty always does not go with -d or a sweep, whose output goes to a log; leave it out")
	case c.gave("max-parallel") && !c.sweeps():
		return errors.New("--max-parallel limits a sweep; add --each or --sweep, or leave it out")
	case c.sweepFile != "" && len(c.spec.Args) > 0:
		return fmt.Errorf("--sweep takes its commands from the file; leave out %s", display.Command(c.spec.Args))
	case c.spec.Reserve && c.spec.Num == 0:
		return errors.New("-n 0 would reserve nothing; ask for a GPU or more")
	}
	return nil
}

func (c *call) composeCommand() error {
	spec := c.spec
	if c.shell != nil {
		if len(spec.Args) > 0 {
			return fmt.Errorf("-c takes the whole command as one string; put quotes around it, with %s", display.Command(spec.Args))
		}
		spec.Args, spec.Shell = []string{"sh", "-c", *c.shell}, true
	}
	plan, err := c.readPlan()
	args := spec.Args
	if err != nil || spec.Reserve {
		return err
	}
	if plan != nil {
		if err := spec.SetPlan(plan); err != nil {
			return err
		}
		if err := checkLogDirectories(plan, spec.Log); err != nil {
			return err
		}
		args = plan.Args(1, spec.Args, spec.Shell)
	}
	if err := spec.CheckProgram(args[0]); err != nil {
		return fmt.Errorf("%w%s", err, c.programHint(args))
	}
	return nil
}

// checkLogDirectories refuses now what each run would only warn of in its log.
func checkLogDirectories(plan *sweep.Plan, log string) error {
	for run, checked := 1, ""; log != "" && run <= plan.Len(); run++ {
		file := plan.Fill(run, log)
		if dir := filepath.Dir(file); dir != checked && unix.Access(file, unix.W_OK) != nil {
			if err := unix.Access(dir+"/.", unix.W_OK); err != nil {
				return fmt.Errorf("--log: %s: %w; make that directory, or name one that you can write", display.Text(dir), err)
			}
			checked = dir
		}
	}
	return nil
}

func (c *call) readPlan() (plan *sweep.Plan, err error) {
	switch {
	case c.each != nil:
		if plan, err = sweep.Each(c.each); err != nil {
			return nil, fmt.Errorf("--each: %w", err)
		}
		for _, name := range plan.Unused(append([]string{c.spec.Name, c.spec.Log}, c.spec.Args...)) {
			c.tell("warning: {%s} is not in the command, so it only repeats each run", display.Text(name))
		}
		return plan, nil
	case c.sweepFile == "":
		return nil, nil
	}
	c.spec.Args = []string{"--sweep", c.sweepFile} // only for show
	if c.sweepFile == "-" {
		return sweep.Read(os.Stdin, "standard input")
	}
	file, err := os.Open(c.sweepFile)
	if err != nil {
		return nil, fmt.Errorf("--sweep: %s; give a file with one command a line", display.Text(err.Error()))
	}
	defer file.Close()
	return sweep.Read(file, c.sweepFile)
}

// programHint guesses what was meant by a command that is none.
func (c *call) programHint(args []string) string {
	name := args[0]
	_, err := os.Stat(name)
	variable, setting, isSetting := strings.Cut(name, "=")
	switch meant := c.flags.nearest(name); {
	case err == nil && strings.Contains(name, "/"):
	case err == nil && name != ".":
		return "; for the file in this directory, write ./" + display.Text(name)
	case strings.ContainsAny(name, " \t|&;<>"):
		return "; to run a shell command, use gpurun -c " + display.Text(display.Quote(name))
	case isSetting && variable != "":
		return "; set variables before gpurun, as in " + display.Text(variable+"="+display.Quote(setting)) + " gpurun ..."
	case name == "":
		return "; the command is empty, perhaps from a variable that is not set"
	case strings.Trim(name, "0123456789,.e-") == "" && c.each != nil:
		return "; write the values of --each with commas and no spaces, as in --each seed=1,2,3"
	case strings.Trim(name, "0123456789,") == "":
		return "; write a list of GPUs with commas and no spaces, as in -f 0,1"
	case slices.Contains([]string{"cd", "source", ".", "export", "for", "if", "while", "exec", "ulimit"}, name):
		return "; that is part of the shell, so put the whole command in quotes after gpurun -c"
	case name == run:
		return "; gpurun has no subcommands, so leave out the word run"
	case meant != nil && meant.do != nil:
		return "; did you mean gpurun --" + meant.long + "?"
	case c.spec.Slurm:
		return "; if only the compute nodes have it, use gpurun -c " + display.Text(display.Quote(display.Command(args)))
	case !strings.Contains(name, "/"):
		return "; check its spelling and your PATH"
	}
	return ""
}

// nameJobs finds the jobs that --after and --borrow name.
func (c *call) nameJobs() error {
	if len(c.after)+len(c.afterAny)+len(c.borrow) == 0 {
		return nil
	}
	s, err := c.snapshot()
	if err != nil {
		return err
	}
	if c.spec.After, err = c.findJobs(s, c.after, liveOrEnded); err != nil {
		return fmt.Errorf("--after: %w", err)
	}
	if c.spec.AfterAny, err = c.findJobs(s, c.afterAny, liveOrEnded); err != nil {
		return fmt.Errorf("--after-any: %w", err)
	}
	ours := c.enclosing(s)
	for _, key := range slices.Concat(c.spec.After, c.spec.AfterAny) {
		if slices.Contains(ours, key) {
			return fmt.Errorf("this command is part of job %s, so it cannot wait for that job; leave it out", key)
		}
	}
	if c.borrow != nil {
		c.spec.Borrow, err = c.findJob(s, c.borrow, live)
	}
	return err
}

// enclosing lists the jobs that this process is part of.
func (c *call) enclosing(s *state.State) []state.Key {
	j := c.queue.Enclosing(s, os.Getenv(queue.TagVariable))
	if j == nil {
		return nil
	}
	var keys []state.Key
	for _, key := range s.Ancestors(j.Key) {
		keys = append(keys, key)
		if sweep := s.Job(key.Sweep()); sweep != nil {
			keys = append(keys, sweep.Key)
		}
	}
	return keys
}

func (c *call) run() error {
	options := supervise.Options{TTY: c.tty, Prefix: local.Prefix, Quiet: c.spec.Quiet}
	if c.spec.Log != "" && !c.sweeps() {
		file, err := local.OpenCopy(c.spec.Log)
		if err != nil {
			return fmt.Errorf("--log: %s; name a file that you can write", display.Text(err.Error()))
		}
		options.Copy = file
	}
	if c.queue != nil {
		c.queue.CloseProbe()
	}
	if c.spec.Detached {
		return c.detach(c.spec)
	}
	if c.spec.Slurm {
		return c.runInSlurm(options)
	}
	// A sweep's runs write to logs, and have no use for a terminal.
	if !c.sweeps() {
		if result, stoodIn := supervise.Front(options); stoodIn {
			c.result = result
			return nil
		}
	}
	console, err := supervise.OpenConsole(options)
	if err != nil {
		return err
	}
	// Opening the console has taken the front's variable out.
	c.console, c.spec.Env = console, os.Environ()
	c.result, err = local.Run(c.spec, console)
	return err
}

func (c *call) detach(spec *local.Spec) error {
	id, err := c.submit(spec)
	if err != nil {
		return err
	}
	return c.print(fmt.Sprintln(id))
}
