package doctor

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/gpu"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/sandbox"
	"gpurun/internal/sys/shareddir"
	"gpurun/internal/text/display"
)

const driverPatience = 30 * time.Second

// checkDriver also lists the machine's GPUs, if they are known.
func checkDriver(paths queue.Paths, usesSlurm bool) (_ Report, gpus []*state.GPU) {
	sample, err := gpu.Sample{}, gpu.ErrNoDriver
	began := time.Now()
	if gpu.Installed() {
		var probe gpu.Probe
		defer probe.Close()
		sample, err = probe.Sample(driverPatience)
	}
	err = sandbox.Blame(err)
	switch {
	case sandbox.Blamed(err) && !usesSlurm:
		return Report{explained("driver", Problem, err, "")}, nil
	case errors.Is(err, gpu.ErrNoDriver):
		var pool state.State
		queue.Pretend(&pool, declaredSize(paths))
		return Report{withoutDriver(paths, usesSlurm, err)}, pool.GPUs
	case err != nil:
		return Report{explained("driver", Problem, err,
			"see whether nvidia-smi works; no job gets a GPU until the driver answers")}, nil
	}
	for _, card := range sample.Cards {
		gpus = append(gpus, &state.GPU{UUID: card.UUID, Index: card.Index, Instance: card.MIG + 1})
	}
	report := Report{fine("driver", "version %s, %s, read in %d ms", sample.Driver, display.Count(len(sample.Cards), "GPU"),
		time.Since(began).Milliseconds())}
	report = append(report, checkCards(sample.Cards)...)
	if list, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && os.Getenv(queue.TagVariable) == "" {
		report = append(report,
			found("environment", Warning, "CUDA_VISIBLE_DEVICES=%s keeps your jobs to those GPUs", display.Quote(list)).
				so("unset CUDA_VISIBLE_DEVICES, unless you mean that"))
	}
	return report, gpus
}

func declaredSize(paths queue.Paths) int {
	data, _ := readShared(paths.Lasting, "pool") // with none, no pool is declared
	declared, _ := strconv.Atoi(strings.TrimSpace(string(data)))
	return min(max(declared, 0), state.MaxGPUs)
}

func withoutDriver(paths queue.Paths, usesSlurm bool, err error) Finding {
	if declared := declaredSize(paths); declared > 0 {
		return found("driver", Note, "%v; the pool is the %s of --init, and use outside gpurun is not seen", err,
			display.Count(declared, "GPU"))
	}
	if exists(paths.Legacy) {
		return found("driver", Note, "%v; the pool is that of %s", err, paths.Legacy)
	}
	if usesSlurm {
		return found("driver", Note, "%v; your jobs go to Slurm", err)
	}
	return found("driver", Problem, "%v, so there are no GPUs to hand out", err).
		so("install or load the driver until nvidia-smi works, or declare a pool with gpurun --init N")
}

func checkCards(cards []gpu.Card) Report {
	level := Problem
	if slices.ContainsFunc(cards, func(c gpu.Card) bool { return c.Fault == "" }) {
		level = Warning
	}
	var report Report
	var fleeting []string
	for _, card := range cards {
		switch index := strconv.Itoa(card.Index); {
		case card.Fault != "":
			report = append(report, found("gpu", level, "GPU %s gets no jobs: %s", index, card.Fault).
				so("see nvidia-smi -q -i %s and dmesg; it is used again once the driver shows it sound", index))
		case !card.Persistent && !slices.Contains(fleeting, index):
			fleeting = append(fleeting, index)
		}
	}
	switch {
	case fleeting != nil:
		return append(report, found("persistence", Warning, "off on GPU %s, so starting a job can take seconds",
			display.List(fleeting)).
			so("sudo systemctl enable --now nvidia-persistenced, or until the next boot sudo nvidia-smi -pm 1"))
	case level == Problem:
		return report
	}
	return append(report, fine("persistence", "on"))
}

// checkFailures names the GPUs on which failures gather. Other checks tell if a file cannot be read.
func checkFailures(paths queue.Paths) (report Report) {
	data, _ := readShared(paths.Live, "state.json")
	s, err := state.Decode(data)
	if err != nil || !exists(paths.Lasting) {
		return nil
	}
	dir, err := shareddir.Open(paths.Lasting)
	if err != nil {
		return nil
	}
	defer dir.Close()
	recent, _ := history.Read(dir, history.RecentJobs(time.Now()))
	for _, name := range queue.Suspects(s, recent) {
		report = append(report, explained("failures", Warning, errors.New(history.SuspectAdvice(name)), ""))
	}
	return report
}
