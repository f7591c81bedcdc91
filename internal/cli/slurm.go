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
	"gpurun/internal/backend/slurm"
	"gpurun/internal/pool/queue"
	"gpurun/internal/task/supervise"
	"gpurun/internal/user/config"
)

// choosePlace decides between Slurm and this machine, and refuses what the place cannot do.
func (c *call) choosePlace() error {
	spec := c.spec
	if c.gave("local") && spec.Slurm {
		return errors.New("--local does not go with --slurm or --slurm-arg; leave one of them out")
	}
	enclosed := queue.Allocation() != "" || os.Getenv(queue.TagVariable) != ""
	wayOut := "leave it out"
	if spec.Slurm || !enclosed && !c.gave("local") && !spec.Reserve {
		personal, err := config.LoadPersonal()
		if err != nil {
			return err // it may say slurm = true
		}
		if personal.Slurm && !spec.Slurm {
			spec.Slurm, wayOut = true, "leave it out, or add --local to overrule slurm = true in "+personal.Path
		}
		if spec.Slurm {
			spec.SlurmArgs = slices.Concat(personal.SlurmArgs, spec.SlurmArgs)
		}
	}
	if !spec.Slurm {
		return c.enterAllocation(spec.Num != 0)
	}
	for _, option := range c.given {
		if cause, works := c.onSlurm(option.long); !works {
			return fmt.Errorf("--%s does not work on Slurm%s; %s", option.long, cause, wayOut)
		}
	}
	if spec.Num == local.AllGPUs {
		return errors.New("-n all does not work on Slurm, whose nodes may differ; give a number")
	}
	if err := slurm.CheckArgs(spec.SlurmArgs); err != nil {
		return fmt.Errorf("--slurm-arg: %w", err)
	}
	return nil
}

// onSlurm says whether an option works there, and why not. One that is not listed does not.
func (c *call) onSlurm(option string) (cause string, works bool) {
	switch option {
	case "slurm", "slurm-arg", "num", "model", "shell", "cx", "name", "time", "grace", "stop-signal", "tty", "log", "retry",
		"after", "after-any", "detach", "each", "sweep", "max-parallel", "preemptible", "quiet", "json", "yes":
		works = true
	case "max-wait", "no-wait":
		cause, works = " with -d or a sweep", !c.spec.Detached && !c.sweeps()
	case "prefer", "force", "exclude":
		cause = ", which chooses the GPUs itself"
	case "mem", "mps":
		cause = ", which hands out whole GPUs (for RAM, there is --slurm-arg=--mem=SIZE)"
	case "priority":
		cause = ", which has its own priorities (--slurm-arg=--nice=N)"
	case "notify":
		cause = ", which sends its own mail (--slurm-arg=--mail-type=END)"
	}
	return cause, works
}

// enterAllocation gives the pool of the enclosing Slurm allocation its GPUs.
func (c *call) enterAllocation(needsGPU bool) error {
	if queue.Allocation() == "" {
		return nil
	}
	desk, err := c.desk()
	if err != nil {
		return err
	}
	furnished, err := desk.Furnish()
	if err == nil && !furnished && needsGPU {
		err = fmt.Errorf("this is inside Slurm job %s, which has no GPU here (CUDA_VISIBLE_DEVICES names none); ask Slurm for some with --gres=gpu:N and start gpurun through srun or sbatch, or use -n 0", queue.Allocation())
	}
	return err
}

func (c *call) desk() (*slurm.Desk, error) {
	q, err := c.open()
	return &slurm.Desk{Queue: q, Store: c.store()}, err
}

// submit queues a detached job, here or in Slurm.
func (c *call) submit(spec *local.Spec) (id int64, err error) {
	if !spec.Slurm {
		return local.Detach(spec, c.say)
	}
	desk, err := c.desk()
	if err != nil {
		return 0, err
	}
	return desk.Submit(spec, c.say)
}

func (c *call) runInSlurm(options supervise.Options) error {
	terminal := false
	if !c.sweeps() {
		_, err := unix.IoctlGetTermios(0, unix.TCGETS)
		typed := err == nil && c.tty != "never"
		if c.tty == "always" && !typed {
			return errors.New("--tty always on Slurm needs a terminal as standard input; leave it out")
		}
		_, err = unix.IoctlGetTermios(1, unix.TCGETS)
		terminal = c.tty == "always" || typed && err == nil && isPrompt(c.spec.Args)
		if typed {
			options.TTY = "always" // srun only polls its input, which the front cannot see
		}
		if result, stoodIn := supervise.Front(options); stoodIn {
			c.result = result
			return nil
		}
	}
	console, err := supervise.OpenConsole(options)
	if err != nil {
		return err
	}
	c.console, c.spec.Env = console, os.Environ()
	desk, err := c.desk()
	if err == nil {
		c.result, err = desk.Run(c.spec, console, terminal)
	}
	return err
}

// isPrompt picks the commands that need a terminal on the node. Others go
// without, because through one srun would pass the first Ctrl-C to the task.
func isPrompt(args []string) bool {
	switch program := strings.TrimRight(filepath.Base(args[0]), "0123456789."); program {
	case "gdb", "cuda-gdb", "htop", "top", "nvtop", "nvitop", "watch", "tmux", "screen", "vi", "vim", "nvim", "nano", "less":
		return true
	case "sh", "bash", "dash", "zsh", "fish", "ksh", "tcsh", "python", "ipython", "julia", "R":
		first := slices.IndexFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") })
		return first < 0 || slices.Contains(args[1:first+1], "-i") || args[first] == "-m" && strings.HasSuffix(args[first+1], "pdb")
	}
	return false
}
