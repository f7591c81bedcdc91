package gpu

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

const (
	smiProgram = "nvidia-smi"
	smiCSV     = "--format=csv,noheader,nounits"

	// The name comes last because it may hold a comma.
	smiCardQuery    = "--query-gpu=index,uuid,driver_version,memory.total,memory.used,memory.free,utilization.gpu,compute_mode,persistence_mode,name"
	smiProcessQuery = "--query-compute-apps=gpu_uuid,pid,used_memory"
)

// Exit codes from the manual of nvidia-smi, and NVML's own for a mismatch.
const (
	smiNoDevices = 6
	smiNotLoaded = 9
	smiNoLibrary = 12
	smiMismatch  = 18
)

// smiDriver reads the cards through nvidia-smi, which tells no energy.
type smiDriver struct {
	topology *smiRun
}

func (d *smiDriver) sample() (Sample, error) {
	// Each run initialises the driver, which can take seconds, so they overlap.
	cards, processes, screen := startSMI(smiCardQuery, smiCSV), startSMI(smiProcessQuery, smiCSV), startSMI()
	cards.wait()
	processes.wait()
	screen.wait()

	sample := parseCards(cards.output.String())
	if !slices.ContainsFunc(sample.Cards, func(c Card) bool { return c.UUID != "" }) {
		return Sample{}, cards.failure()
	}
	// A bad card makes every run fail alike, after it has listed the good ones.
	for _, run := range []*smiRun{processes, screen} {
		if run.err != nil && run.exitCode() != cards.exitCode() {
			return Sample{}, run.failure()
		}
	}
	addComputeProcesses(sample.Cards, processes.output.String())

	if d.topology == nil && len(sample.Cards) > 1 {
		d.topology = startSMI("topo", "-m")
		d.topology.wait()
	}
	var matrix string
	if d.topology != nil {
		matrix = d.topology.output.String()
	}
	addLinks(sample.Cards, matrix)

	shown := parseScreen(screen.output.String())
	if len(shown.migCards) > 0 {
		list := startSMI("-L")
		list.wait()
		sample.Cards = splitMIG(sample.Cards, shown.migCards, list.output.String())
	}
	shown.addTo(sample.Cards)
	return sample, nil
}

type smiRun struct {
	cmd    *exec.Cmd
	output strings.Builder
	err    error
}

func startSMI(args ...string) *smiRun {
	r := &smiRun{cmd: exec.Command(smiProgram, args...)}
	r.cmd.Stdout, r.cmd.Stderr = &r.output, &r.output
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	r.err = r.cmd.Start()
	return r
}

func (r *smiRun) wait() {
	if r.err == nil {
		r.err = r.cmd.Wait()
	}
}

func (r *smiRun) exitCode() int { return r.cmd.ProcessState.ExitCode() }

func (r *smiRun) failure() error {
	said := firstLine(r.output.String())
	switch code := r.exitCode(); {
	case errors.Is(r.err, exec.ErrNotFound):
		return fmt.Errorf("%w: nvidia-smi is not on PATH", ErrNoDriver)
	case code == smiNoDevices, code == smiNotLoaded, code == smiNoLibrary:
		return fmt.Errorf("%w: nvidia-smi says %q", ErrNoDriver, said)
	case code == smiMismatch:
		return errors.New(mismatchAdvice)
	case r.err != nil:
		return fmt.Errorf("nvidia-smi failed (%w) and said %q", r.err, said)
	}
	return fmt.Errorf("cannot find a GPU in what nvidia-smi said: %q", said)
}
