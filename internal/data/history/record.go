// Package history keeps the record of ended jobs, which all users write at once.
//
// A job is one line of JSON, added to history.jsonl by a single O_APPEND write
// with no lock and no fsync, so a stopped process holds up nobody. A crash or a
// full disk can tear a line. Readers skip it, as they do lines of another
// version, and they ignore fields that they do not know. They show one verdict
// for each job, since a lost line is only provisional (verdict.go).
//
// At 32 MiB the file becomes the next archive, history.N.jsonl. The oldest
// archives go once the newer ones hold 64 MiB. So the history takes about
// 96 MiB at most, and keeps the last 100,000 jobs while their lines average
// 670 bytes or less.
package history

import (
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"gpurun/internal/text/display"
)

// How a job ended.
const (
	Succeeded = "succeeded"
	Failed    = "failed"
	Cancelled = "cancelled"
	TimedOut  = "timed_out"
	Lost      = "lost"
)

// AtTimeLimit is the reason of a job that has timed out.
const AtTimeLimit = "at its time limit"

// The states that a view gives to a job that has not ended, in order to list it with those that have.
const (
	Running = "running"
	Waiting = "waiting"
)

// Line is one ended job, or one ended run of a sweep. A new field also needs
// its line in storedRecord.Fields.
type Line struct {
	ID        int64     `json:"id"`
	Run       int64     `json:"run"` // 0 unless it is a sweep's run
	UID       int       `json:"uid"`
	Ended     time.Time `json:"ended,omitzero"`
	State     string    `json:"state,omitempty"`
	Name      string    `json:"name,omitempty"`
	Command   []string  `json:"command,omitempty"` // public: the caller masks secrets
	Dir       string    `json:"dir,omitempty"`
	Num       int       `json:"num,omitempty"`
	GPUs      []string  `json:"gpus,omitempty"` // "0", or "0:1" for a MIG instance
	Priority  int       `json:"priority,omitempty"`
	PID       int       `json:"pid,omitempty"`
	Submitted time.Time `json:"submitted,omitzero"`
	Started   time.Time `json:"started,omitzero"` // zero if it never started

	Ran      time.Duration `json:"ran_ns,omitempty"` // over all attempts, less pauses
	ExitCode *int          `json:"exit_code,omitempty"`
	Reason   string        `json:"reason,omitempty"`
	Attempts int           `json:"attempts,omitempty"`

	CauseClass string `json:"cause_class,omitempty"` // of a failure; see class.go

	// Suspects are the GPUs on which an earlier attempt has failed at once with a GPU
	// error, or those that a sweep has found to be broken.
	Suspects []string `json:"suspects,omitempty"`

	// Set on a sweep's own closing line, whose Run is 0.
	Runs       int64 `json:"runs,omitempty"`
	RunsFailed int64 `json:"runs_failed,omitempty"`

	Reservation bool   `json:"reservation,omitempty"`
	Nested      bool   `json:"nested,omitempty"`
	Preemptible bool   `json:"preemptible,omitempty"`
	SlurmID     string `json:"slurm_id,omitempty"`

	Params     []string `json:"params,omitempty"`  // a run's --each values, as NAME=VALUE
	Commit     string   `json:"commit,omitempty"`  // at its start, or under --snapshot at its submission
	Dirty      *bool    `json:"dirty,omitempty"`   // the code differed from it
	Edits      string   `json:"edits,omitempty"`   // a checksum of that difference
	Changed    []string `json:"changed,omitempty"` // files of code that changed while it waited
	CPUs       int      `json:"cpus,omitempty"`
	RAMMiB     int64    `json:"ram_mib,omitempty"`
	PeakRAMMiB int64    `json:"peak_ram_mib,omitempty"`
	User       string   `json:"user,omitempty"`   // for when the account is gone
	Masked     bool     `json:"masked,omitempty"` // what is masked in one field is masked in all

	PeakMiB         *int64        `json:"peak_mib,omitempty"`
	MeanUtilization *float64      `json:"mean_utilization,omitempty"`
	EnergyJoules    *float64      `json:"energy_joules,omitempty"`
	Idle            time.Duration `json:"idle_ns,omitempty"`
	Share           float64       `json:"share,omitempty"` // of each GPU; 0 means whole
}

// Owner is the name that the job's user had when it ended.
func (r Line) Owner() string {
	if r.User == "" || r.User == strconv.Itoa(r.UID) {
		return display.User(r.UID)
	}
	return r.User
}

// Values gives params, each NAME=VALUE, by name. With none it is nil.
func Values(params []string) map[string]string {
	if len(params) == 0 {
		return nil
	}
	values := map[string]string{}
	for _, param := range params {
		name, value, _ := strings.Cut(param, "=")
		values[name] = value
	}
	return values
}

// Longer text is cut, so that no line of ours passes maxLineBytes even if every
// byte of it has to be escaped.
const (
	maxTextBytes = 4 << 10
	maxListBytes = 8 << 10
	maxLineBytes = 256 << 10
)

// clip also replaces bytes that are not UTF-8, which not every JSON reader takes.
func clip(text string, limit int) string {
	if !utf8.ValidString(text) {
		text = string([]rune(text))
	}
	return display.Clip(text, limit)
}

func clipList(words []string) []string {
	kept, room := make([]string, 0, min(len(words), maxListBytes)), maxListBytes
	for _, word := range words {
		if room <= 0 {
			return append(kept, "…")
		}
		kept = append(kept, clip(word, room))
		if len(word) > room {
			break
		}
		room -= len(word) + 1
	}
	return kept
}
