package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

const smiFields = "index,uuid,driver_version,memory.total,memory.used,memory.free,utilization.gpu," +
	"compute_mode,persistence_mode,name,pstate,driver_model.current"

// smiHealth is what to ask for in front of those, from the newest nvidia-smi to the oldest.
// One that does not know a field refuses the whole query.
var smiHealth = [...]string{"fabric.state,fabric.status,gpu_recovery_action,", "fabric.state,fabric.status,", ""}

// Exit codes from the manual of nvidia-smi, and NVML's own for a mismatch.
const (
	smiBadArgument = 2
	smiNoDevices   = 6
	smiNotLoaded   = 9
	smiNoLibrary   = 12
	smiMismatch    = 18
)

// smiProgram is the one on PATH, or else WSL's, which a service's PATH lacks.
func smiProgram() string {
	onPath, _ := exec.LookPath("nvidia-smi")
	onWSL, _ := exec.LookPath("/usr/lib/wsl/lib/nvidia-smi")
	return cmp.Or(onPath, onWSL, "nvidia-smi")
}

// smiDriver reads the cards through nvidia-smi, which tells no energy. Each run
// starts the driver, which can take seconds. So a sample is the query and, unless
// every card is empty, the screen. What does not change is asked for once.
type smiDriver struct {
	health    int // the first of smiHealth that it has not refused
	topology  *smiRun
	list      smiRun
	listedFor []place
}

func (d *smiDriver) sample(links bool) (Sample, error) {
	query := d.query()
	sample := parseCards(query.output)
	if !slices.ContainsFunc(sample.Cards, func(c Card) bool { return c.UUID != "" }) {
		return Sample{}, query.failure()
	}
	// Between two cards there is nothing to choose.
	if links && d.topology == nil && len(sample.Cards) > 2 {
		d.topology = new(runSMI("topo", "-m"))
	}
	if d.topology != nil {
		addLinks(sample.Cards, d.topology.output)
	}
	// An idle card shows a few MiB. One in MIG mode has no utilisation.
	const emptyMiB = 8
	if !slices.ContainsFunc(sample.Cards, func(c Card) bool {
		return c.UsedMiB < 0 || c.UsedMiB > emptyMiB || c.Utilization != 0
	}) {
		return sample, nil
	}
	// A bad card makes every run fail alike, after it has listed the good ones.
	run := runSMI()
	shown := parseScreen(run.output)
	if run.err != nil && run.code != query.code || !shown.complete {
		return Sample{}, run.failure()
	}
	if places := shown.places(); len(places) > 0 && (d.list.err != nil || !slices.Equal(places, d.listedFor)) {
		d.list, d.listedFor = runSMI("-L"), places
	}
	sample.Cards = splitMIG(sample.Cards, shown.migCards, d.list.output)
	shown.addTo(sample.Cards)
	return sample, nil
}

func (d *smiDriver) query() smiRun {
	for ; ; d.health++ {
		run := runSMI("--query-gpu="+smiHealth[d.health]+smiFields, "--format=csv,noheader,nounits")
		if run.code != smiBadArgument || d.health == len(smiHealth)-1 {
			return run
		}
	}
}

type smiRun struct {
	output string
	code   int
	err    error
}

func runSMI(args ...string) (r smiRun) {
	cmd := exec.Command(smiProgram(), args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	r.output, r.err = Run(cmd, 24*time.Hour) // the probe's parent keeps the time
	if exit, ok := errors.AsType[*exec.ExitError](r.err); ok {
		r.code = exit.ExitCode()
	}
	return r
}

func (r smiRun) failure() error {
	switch said := firstLine(r.output); {
	case errors.Is(r.err, exec.ErrNotFound):
		return fmt.Errorf("%w: nvidia-smi is not on PATH", ErrNoDriver)
	case r.code == smiNoDevices, r.code == smiNotLoaded, r.code == smiNoLibrary:
		return fmt.Errorf("%w: nvidia-smi says %q", ErrNoDriver, said)
	case r.code == smiMismatch:
		return errors.New(mismatchAdvice)
	case r.err != nil:
		return fmt.Errorf("nvidia-smi failed (%w) and said %q", r.err, said)
	default:
		return fmt.Errorf("cannot find the GPUs and their processes in what nvidia-smi said: %q", said)
	}
}
