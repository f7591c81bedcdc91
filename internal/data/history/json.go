package history

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/text/display"
)

// publicJob is what people script against: fields are only ever added.
type publicJob struct {
	ID            int64    `json:"id"`
	Run           *int64   `json:"run"`
	Name          string   `json:"name"`
	User          string   `json:"user"`
	State         string   `json:"state"`
	Command       []string `json:"command"`
	Dir           string   `json:"dir"`
	Num           int      `json:"num"`
	GPUs          []int    `json:"gpus"`
	Devices       []string `json:"devices"`
	Priority      int      `json:"priority"`
	PID           *int     `json:"pid"`
	Submitted     *string  `json:"submitted"`
	Started       *string  `json:"started"`
	Reason        *string  `json:"reason"`
	ExpectedStart *string  `json:"expected_start"`
	Ended         *string  `json:"ended"`
	ExitCode      *int     `json:"exit_code"`

	RanSeconds  float64  `json:"ran_seconds"`
	Attempts    int      `json:"attempts"`
	Runs        *int64   `json:"runs"`
	RunsFailed  *int64   `json:"runs_failed"`
	Reservation bool     `json:"reservation"`
	Nested      bool     `json:"nested"`
	SlurmID     *string  `json:"slurm_id"`
	Share       *float64 `json:"share"`

	PeakMemoryMiB   *int64   `json:"peak_memory_mib"`
	MeanUtilization *float64 `json:"mean_utilization"`
	EnergyJoules    *float64 `json:"energy_joules"`
	IdleSeconds     *float64 `json:"idle_seconds"`

	Params     map[string]string `json:"params"`
	Commit     *string           `json:"commit"`
	Dirty      *bool             `json:"dirty"`
	Edits      *string           `json:"edits"`
	Changed    []string          `json:"changed"`
	CPUs       *int              `json:"cpus"`
	RAMMiB     *int64            `json:"ram_mib"`
	PeakRAMMiB *int64            `json:"peak_ram_mib"`
	Cause      *string           `json:"cause"`
	CauseClass *string           `json:"cause_class"`
	LastOutput *string           `json:"last_output"`

	LogCutBytes *int64 `json:"log_cut_bytes"`
}

// JSON returns a record in the shape of one job of `--history --json`.
func JSON(r Line) any { return OwnJSON(r, Output{}) }

// OwnJSON is JSON with what the job's log says.
func OwnJSON(r Line, output Output) any {
	job := publicJob{
		ID: r.ID, Run: display.NullIfZero(r.Run), Name: r.Name, User: r.Owner(), State: r.State,
		Command: append([]string{}, r.Command...), Dir: r.Dir,
		Num: r.Num, GPUs: cardIndices(r.GPUs), Devices: append([]string{}, r.GPUs...),
		Priority: r.Priority, PID: display.NullIfZero(r.PID),
		Submitted: timestamp(r.Submitted), Started: timestamp(r.Started), Ended: timestamp(r.Ended),
		Reason: display.NullIfZero(r.Reason), ExitCode: r.ExitCode,
		RanSeconds: r.Ran.Seconds(), Attempts: r.Attempts, Runs: display.NullIfZero(r.Runs),
		Reservation: r.Reservation, Nested: r.Nested,
		SlurmID: display.NullIfZero(r.SlurmID), Share: display.NullIfZero(r.Share),
		PeakMemoryMiB: r.PeakMiB, MeanUtilization: r.MeanUtilization, EnergyJoules: r.EnergyJoules,
		Params: Values(r.Params), Commit: display.NullIfZero(r.Commit), Dirty: r.Dirty,
		Edits: display.NullIfZero(r.Edits), Changed: append([]string{}, r.Changed...),
		CPUs: display.NullIfZero(r.CPUs), RAMMiB: display.NullIfZero(r.RAMMiB),
		PeakRAMMiB: display.NullIfZero(r.PeakRAMMiB),
		Cause:      display.NullIfZero(r.Cause(output)), LastOutput: display.NullIfZero(output.Line),
		CauseClass: display.NullIfZero(r.CauseClass), LogCutBytes: display.NullIfZero(output.CutBytes),
	}
	if r.Runs > 0 {
		job.RunsFailed = &r.RunsFailed
	}
	if r.Idle > 0 || r.MeanUtilization != nil {
		job.IdleSeconds = new(r.Idle.Seconds())
	}
	return job
}

func timestamp(at time.Time) *string {
	if at.IsZero() {
		return nil
	}
	return new(at.Format(time.RFC3339Nano))
}

// cardIndices names each card once, however many of its MIG instances were held.
func cardIndices(devices []string) []int {
	indices := []int{}
	for _, device := range devices {
		card, _, _ := strings.Cut(device, ":")
		if index, err := strconv.Atoi(card); err == nil && !slices.Contains(indices, index) {
			indices = append(indices, index)
		}
	}
	return indices
}
