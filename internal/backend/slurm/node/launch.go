package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/task/framework"
	"gpurun/internal/task/program"
	"gpurun/internal/text/display"
)

// A launch is the task as it is to be started.
type launch struct {
	path    string
	args    []string
	env     job.Env
	summary string // for the start line
	failure error  // why the command cannot be run
}

// prepare gives the launch, or else the outcome of an attempt that is not to start.
func (a *attempt) prepare() (*launch, job.Outcome) {
	if a.files.Cancelled() {
		return nil, inSlurm
	}
	if err := a.findCode(); err != nil {
		return nil, job.Refuse(err)
	}
	// Slurm would run it in /tmp.
	if os.Chdir(a.Spec.Dir) != nil {
		return nil, job.Refuse(fmt.Errorf("cannot enter %s on %s; work in a directory that the nodes share",
			a.Spec.Dir, name()))
	}
	var ports framework.Ports // held until this process ends
	grant := framework.Grant{Port: ports.Take()}
	for device := range strings.SplitSeq(os.Getenv("CUDA_VISIBLE_DEVICES"), ",") {
		if device != "" && len(grant.GPUs) < a.Spec.Num {
			grant.GPUs = append(grant.GPUs, framework.GPU{Device: device})
		}
	}
	fitted, err := framework.Read(a.Spec, a.Spec.Num).Fit(grant) // its warnings were given at submission
	if err != nil {
		return nil, job.Refuse(err)
	}
	if a.rank != noRank {
		settings, err := a.meet(grant.Port)
		if errors.Is(err, errAbandoned) {
			return nil, inSlurm
		} else if err != nil {
			return nil, job.Refuse(err)
		}
		fitted.Settings = append(fitted.Settings, settings...)
	}
	l := &launch{args: fitted.Args, env: fitted.Env(a.environment()), summary: fitted.Summary()}
	l.path, l.failure = program.Find(a.Spec, l.args[0])
	return l, job.Outcome{}
}

func (a *attempt) environment() job.Env {
	settings := []string{
		"GPURUN_JOB_ID=" + string(a.key), "GPURUN_JOB_DIR=" + a.Dir, "GPURUN_STOP_FILE=" + a.files.path(StopName),
		"CUDA_VISIBLE_DEVICES=" + os.Getenv("CUDA_VISIBLE_DEVICES"), "CUDA_DEVICE_ORDER=PCI_BUS_ID", "PWD=" + a.Spec.Dir,
	}
	if a.number > 1 {
		settings = append(settings, "GPURUN_RESUME=1")
	}
	// With that, Lightning takes srun to have started its ranks.
	return a.Spec.Env.Without("SLURM_NTASKS").With(settings...)
}

func (a *attempt) announce(l *launch) {
	if !a.Spec.Quiet {
		gpus := display.Text(cmp.Or(os.Getenv("CUDA_VISIBLE_DEVICES"), "none"))
		a.console.Say(fmt.Sprintf("job %s started on %s, GPU %s, as Slurm job %s%s", a.key, name(), gpus,
			a.slurmID(), l.summary))
	}
}

// becomeTask is for a task with a terminal, which Slurm has made for this very process.
func (a *attempt) becomeTask() (code int, err error) {
	if err := a.open(); err != nil {
		return 0, err
	}
	defer a.close()
	signals := a.console.Signals()
	a.begin()
	l, instead := a.prepare()
	if l == nil {
		return a.finish(instead, nil), nil
	}
	for len(signals) > 0 {
		if _, ends := job.Signalled((<-signals).(syscall.Signal)); ends {
			return a.finish(inSlurm, nil), nil
		}
	}
	err = l.failure
	if err == nil {
		a.announce(l)
		err = unix.Exec(l.path, l.args, l.env)
	}
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line
		err = unix.Exec("/bin/sh", append([]string{"sh", l.path}, l.args[1:]...), l.env)
	}
	failure := program.Explain(a.Spec, err)
	a.console.Say(failure.Error())
	return a.finish(job.Outcome{Code: failure.Code, Reason: failure.Error()}, nil), nil
}
