package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/job/sweep"
	"gpurun/internal/task/input"
	"gpurun/internal/task/program"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
	"gpurun/internal/text/value"
)

// caution warns once, though a front's keeper reads the same command line.
func (c *call) caution(warnings ...string) {
	for _, warning := range warnings {
		if !terminal.Fronted() {
			c.tell("warning: %s", warning)
		}
	}
}

// composeCommand makes the spec's command what the user meant.
func (c *call) composeCommand() error {
	c.warnOfSbatch()
	spec := c.spec
	if c.shell != nil {
		if len(spec.Args) > 0 {
			return fmt.Errorf("-c takes the whole command as one string; put quotes around it, with %s",
				display.Command(spec.Args))
		}
		spec.Args, spec.Shell = []string{c.chooseShell(*c.shell), "-c", *c.shell}, true
		c.caution(sweep.ScriptWarnings(*c.shell)...)
	}
	c.takeSettings()
	plan, err := c.readPlan()
	args := spec.Args
	if err != nil || spec.Reserve {
		return err
	}
	if plan != nil {
		if len(plan.Lines) > 0 {
			plan.Shell = c.chooseShell(plan.Lines...)
		}
		c.caution(plan.Warnings()...)
		if err := plan.CheckSize(append(slices.Clone(spec.Args), spec.Name, spec.Log)); err != nil {
			return err
		}
		if err := spec.SetPlan(plan); err != nil {
			return err
		}
		for run := 1; spec.Log != "" && run <= plan.Len() && err == nil; run++ {
			err = checkLog(plan.Fill(run, spec.Log))
		}
		args = plan.Args(1, spec.Args, spec.Shell)
	} else if spec.Log != "" {
		err = checkLog(spec.Log)
	}
	if err != nil {
		return err
	}
	if ids, err := value.Jobs(spec.Name); err == nil && ids[0].Pattern == "" && len(ids) == 1 {
		c.caution(fmt.Sprintf("the name %s is also an id, and means that job if there is one; put a letter in it", spec.Name))
	}
	if err := program.Check(spec, program.Name(args)); err != nil {
		return fmt.Errorf("%w%s", err, c.programHint(args))
	}
	return nil
}

// chooseShell takes bash where there is one, as that is what people type their commands for.
func (c *call) chooseShell(scripts ...string) string {
	if _, err := program.Find(c.spec, "bash"); err != nil {
		return "sh"
	}
	// Activating is a function that these define in an interactive shell only.
	for _, tool := range [][3]string{
		{"conda", "CONDA_EXE", "shell.bash hook"}, {"mamba", "MAMBA_EXE", "shell hook -s bash"},
		{"micromamba", "MAMBA_EXE", "shell hook -s bash"},
	} {
		name, function := tool[0], "BASH_FUNC_"+tool[0]+"%%"
		activates := func(script string) bool { return strings.Contains(" "+script, " "+name+" activate") }
		if !slices.ContainsFunc(scripts, activates) {
			continue
		}
		path, set := c.spec.Env.Lookup(tool[1])
		if !set {
			path, _ = program.Find(c.spec, name) // it is named below if it is missing
		}
		if path != "" {
			c.spec.Env = c.spec.Env.With(fmt.Sprintf(`%s=() { unset -f %s; eval "$(%s %s)" && %[2]s "$@"; }`, function,
				name, display.Quote(path), tool[2]))
		} else {
			c.caution(fmt.Sprintf("%[1]s is not on your PATH, so %[1]s activate may fail; activate the environment "+
				"before gpurun, or use /path/to/%[1]s run -n ENV COMMAND", name))
		}
	}
	return "bash"
}

// takeSettings reads VAR=1 before a command as env would. CUDA_VISIBLE_DEVICES
// narrows the job's choice, as it does before gpurun, and never overrules it.
func (c *call) takeSettings() {
	args := c.spec.Args
	first := slices.IndexFunc(args, func(arg string) bool { return !program.Setting(arg) })
	if first <= 0 {
		return
	}
	c.spec.Args = []string{"env"}
	for _, setting := range args[:first] {
		if strings.HasPrefix(setting, "CUDA_VISIBLE_DEVICES=") {
			c.spec.Env = c.spec.Env.With(setting)
		} else {
			c.spec.Args = append(c.spec.Args, setting)
		}
	}
	c.spec.Args = append(c.spec.Args, args[first:]...)
}

// keepInput notes the standard input, for a task that will not have the caller's own.
func (c *call) keepInput() error {
	spec := c.spec
	if c.sweepFile != "" {
		own, _ := os.Stdin.Stat() // nil is no file
		if file, _ := os.Stat(c.sweepFile); c.sweepFile == "-" || os.SameFile(file, own) {
			return nil
		}
	}
	spec.Input = input.Describe(spec.Logged())
	if !spec.Logged() {
		return nil
	}
	return c.checkInput(spec)
}

func (c *call) checkInput(spec *job.Spec) error {
	warning, err := input.Check(&spec.Command)
	if warning != "" {
		c.caution(warning)
	}
	return err
}

// checkLog refuses now what a job would only warn of in its log: a file of --log
// that is not there to be written, and cannot be made.
func checkLog(file string) error {
	path, err := file, unix.Access(file, unix.W_OK)
	for errors.Is(err, unix.ENOENT) && strings.Contains(path, "/") {
		path = path[:strings.LastIndexByte(path, '/')]
		err = unix.Access(path+"/.", unix.W_OK)
	}
	if err != nil {
		return fmt.Errorf("--log: %s: %w; name a file that you can write", display.Text(path), err)
	}
	return nil
}

func (c *call) readPlan() (plan *sweep.Plan, err error) {
	switch {
	case c.each != nil:
		plan, err = sweep.Each(c.each)
		if err != nil {
			return nil, fmt.Errorf("--each: %w", err)
		}
		for _, name := range plan.Unused(append([]string{c.spec.Name, c.spec.Log}, c.spec.Args...)) {
			c.tell("warning: {%s} is not in the command, so it only repeats each run", display.Text(name))
		}
		c.caution(plan.Undefined(c.spec.Args, c.spec.Name)...)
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
	name := program.Name(args)
	_, err := os.Stat(name)
	switch meant := c.flags.nearest(name); {
	case err == nil && strings.Contains(name, "/"):
	case err == nil && name != ".":
		return "; for the file in this directory, write ./" + display.Text(name)
	case strings.ContainsAny(name, " \t|&;<>"):
		return "; to run a shell command, use gpurun -c " + display.Text(display.Quote(name))
	case program.Setting(name):
		return "; put the command after its variables"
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
