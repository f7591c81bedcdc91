// Package status holds what `gpurun --status --json` prints, and renders it as
// text.
//
// To read the status from a program, decode that output into a [Report]. Fields
// are only ever added. What is unknown is nil here and null in JSON, never 0. An
// empty list is [], and times are RFC 3339.
//
// Names, commands and reasons come from other users. [Screen] makes them safe
// for a terminal; any other use must treat them as untrusted text.
package status

import "time"

// Version is the value of [Report.Version] that this package describes.
const Version = 1

// Report is the state of one machine's GPUs and queue at one moment.
type Report struct {
	Version  int       `json:"version"`
	GPUs     []GPU     `json:"gpus"`
	Jobs     []Job     `json:"jobs"`
	Warnings []string  `json:"warnings"` // about the machine or the report itself
	Pausable []Process `json:"pausable"` // the caller's gpu_pause stack, newest last
	Drains   []Drain   `json:"drains"`   // those that have yet to begin, the earliest first
}

// Drain is an order that nothing more start on some GPUs, from a time to come until it is released.
type Drain struct {
	From    time.Time `json:"from"`
	Devices []string  `json:"devices"` // as in [Job.Devices]
	User    string    `json:"user"`
	Reason  *string   `json:"reason"`
}

// GPU is a card, or one MIG instance of a card.
type GPU struct {
	Index int     `json:"index"` // the card's, as nvidia-smi counts
	MIG   *int    `json:"mig"`   // the instance's number; nil for a whole card
	UUID  *string `json:"uuid"`
	Name  *string `json:"name"`
	// State is free, busy, shared, outside (in use, but not through gpurun),
	// reserved, drained or bad.
	State          string    `json:"state"`
	Jobs           []int64   `json:"jobs"` // the ids of the jobs that hold it
	MemoryTotalMiB *int64    `json:"memory_total_mib"`
	MemoryUsedMiB  *int64    `json:"memory_used_mib"`
	Utilization    *int64    `json:"utilization"`    // percent
	Reason         *string   `json:"reason"`         // why it is bad, who drained it, or whom it is kept for
	Processes      []Process `json:"processes"`      // its users outside gpurun
	OutOfService   bool      `json:"out_of_service"` // it is drained or bad, even if a job is still on it
}

// Process is a program that uses a GPU without gpurun, or that can be paused.
type Process struct {
	PID       *int       `json:"pid"`
	User      *string    `json:"user"`
	Command   string     `json:"command"`
	MemoryMiB *int64     `json:"memory_mib"`
	Started   *time.Time `json:"started"`
	State     *string    `json:"state"` // paused or running; only in [Report.Pausable]
}

// Job is a job that has not ended, a reservation, a sweep, or a run of a sweep.
//
// A sweep is one Job with Sweep set, which is waiting while runs are left to
// start. Each run under way is a further Job with the same ID and Run set.
type Job struct {
	ID       int64    `json:"id"`
	Run      *int64   `json:"run"` // counts from 1; people write ID.Run
	Name     string   `json:"name"`
	User     string   `json:"user"`
	State    string   `json:"state"`   // waiting, running, paused or stopping
	Command  []string `json:"command"` // for display: secrets are masked, and a long one is cut
	Dir      string   `json:"dir"`
	Num      int      `json:"num"`     // GPUs asked for
	GPUs     []int    `json:"gpus"`    // the indices of the cards that it holds
	Devices  []string `json:"devices"` // what it holds, as "0" or, for MIG, "0:1"
	Priority int      `json:"priority"`
	PID      *int     `json:"pid"` // the task's

	Submitted     time.Time  `json:"submitted"`
	Started       *time.Time `json:"started"`
	Reason        *string    `json:"reason"` // why it waits, in words that may change
	ExpectedStart *time.Time `json:"expected_start"`
	Place         *int       `json:"place"`        // in line, from 1
	PlaceReason   *string    `json:"place_reason"` // a sentence, in words that may change
	Parent        *int64     `json:"parent"`       // the job whose GPUs it shares out

	TimeLimitSeconds *float64   `json:"time_limit_seconds"`
	ReservedUntil    *time.Time `json:"reserved_until"`
	ReservedFrom     *time.Time `json:"reserved_from"` // of a booking that has yet to begin
	Preemptible      bool       `json:"preemptible"`

	// These are rough. A sweep's ExpectedEnd is that of its last run.
	ExpectedEnd     *time.Time `json:"expected_end"`
	ExpectedDevices []string   `json:"expected_devices"` // what a waiting job or a booking is likely to get
	NotBefore       *time.Time `json:"not_before"`       // from --at, until that time has come
	CannotBeKept    bool       `json:"cannot_be_kept"`   // a booking that is short of GPUs; Flags says why

	Params     map[string]string `json:"params"`  // a run's --each values
	Commit     *string           `json:"commit"`  // that it started on, or that its snapshot was taken on
	Dirty      *bool             `json:"dirty"`   // the code differed from that commit
	Edits      *string           `json:"edits"`   // a checksum of the difference
	Changed    []string          `json:"changed"` // the files of code that changed while it waited
	CPUs       *int              `json:"cpus"`    // promised, as is the next
	RAMMiB     *int64            `json:"ram_mib"`
	CPUsUsed   *float64          `json:"cpus_used"`
	RAMUsedMiB *int64            `json:"ram_used_mib"`
	LastOutput *string           `json:"last_output"` // for its owner alone

	MemoryPromisedMiB *int64   `json:"memory_promised_mib"` // its share of each GPU
	MemoryUsedMiB     *int64   `json:"memory_used_mib"`
	MemoryPercent     *float64 `json:"memory_percent"` // its share, if it asked for a percentage
	IdleSeconds       *float64 `json:"idle_seconds"`   // how long its GPUs have done nothing

	Flags []string `json:"flags"` // short warnings, such as "over its promise"
	Sweep *Sweep   `json:"sweep"`
	Slurm *Slurm   `json:"slurm"`
	Log   *string  `json:"log"` // the file that its output goes to
}

// Sweep counts the runs of a sweep.
type Sweep struct {
	Total     int64 `json:"total"`
	Waiting   int64 `json:"waiting"`
	Running   int64 `json:"running"`
	Succeeded int64 `json:"succeeded"`
	Failed    int64 `json:"failed"`
	Cancelled int64 `json:"cancelled"`
}

// Slurm tells where a job that was handed to Slurm is. A field is empty, and
// null in JSON, until Slurm has said.
type Slurm struct {
	ID   string `json:"id"`
	Node string `json:"node"`
}
