// Package state is the schema of state.json: the pool, the jobs and their
// claims. It is plain data, and touches no file, clock or process.
package state

import (
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"gpurun/internal/sys/wire"
)

// Version changes only when an older release could do harm with the file. New
// fields alone do not change it.
const Version = 1

// Limits of a pool. A job takes up to 8 threads, and many machines have 32,768 pids.
const (
	MaxGPUs = 1024
	MaxJobs = 3_000
)

// Time is a reading of CLOCK_BOOTTIME, which all processes share and nobody can
// set. Zero means never.
type Time time.Duration

// Add is the time d later.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub is the time that passed from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// State is everything that gpurun processes know of each other.
type State struct {
	Version int
	Boot    string
	LastID  int64

	Declared    int    // the N of --init N, or 0
	View        string // of the driver, as the process that numbered the GPUs has it
	DriverError string
	LegacySize  int      // of the older scheduler's pool
	LegacyBusy  Time     // since when its file has been locked, so that its claims are unknown
	PolicyGPUs  []string // the pool as the machine policy limits it
	MaxPerUser  int      // unless MaxGPUs says otherwise
	CPUs        int      // of the host, as is the next; 0 if not known
	RAMMiB      int64

	Watcher   Key // the waiter that watches the holders and samples the driver
	Deputy    Key // the waiter that watches the watcher
	Head      Key
	HeadSince Time
	Keeping   bool // GPUs are being kept for the head
	KeptSince Time
	Recent    []time.Duration // how long the last jobs ran

	// After the file is lost nothing is granted until the Missing jobs have put
	// themselves back, and not before Quiet.
	Missing []Key
	Quiet   Time

	Calendar *Calendar // nil until it has been read from its file

	Users []*User
	GPUs  []*GPU
	Jobs  []*Job // in the order of joining

	unknown wire.Unknown
}

// Fields implements wire.Object.
func (s *State) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "version", &s.Version)
	wire.String(c, "boot", &s.Boot)
	wire.Int(c, "last_id", &s.LastID)
	wire.Int(c, "declared", &s.Declared)
	wire.String(c, "view", &s.View)
	wire.String(c, "driver_error", &s.DriverError)
	wire.Int(c, "legacy_size", &s.LegacySize)
	wire.Int(c, "legacy_busy", &s.LegacyBusy)
	wire.Strings(c, "policy_gpus", &s.PolicyGPUs)
	wire.Int(c, "max_per_user", &s.MaxPerUser)
	wire.Int(c, "cpus", &s.CPUs)
	wire.Int(c, "ram_mib", &s.RAMMiB)
	wire.String(c, "watcher", &s.Watcher)
	wire.String(c, "deputy", &s.Deputy)
	wire.String(c, "head", &s.Head)
	wire.Int(c, "head_since", &s.HeadSince)
	wire.Bool(c, "keeping", &s.Keeping)
	wire.Int(c, "kept_since", &s.KeptSince)
	wire.Ints(c, "recent", &s.Recent)
	wire.Strings(c, "missing", &s.Missing)
	wire.Int(c, "quiet", &s.Quiet)
	wire.Nested(c, "calendar", &s.Calendar)
	wire.Objects(c, "users", &s.Users)
	wire.Objects(c, "gpus", &s.GPUs)
	wire.Objects(c, "jobs", &s.Jobs)
	return &s.unknown
}

// NewerError refuses the state of a later release.
type NewerError struct{ Version int }

func (e *NewerError) Error() string {
	return fmt.Sprintf("it has format version %d, and this gpurun reads version %d; upgrade gpurun", e.Version, Version)
}

// Decode reads a state, which keeps references into data.
func Decode(data []byte) (*State, error) {
	text := unsafe.String(unsafe.SliceData(data), len(data))
	s := new(State)
	err := wire.Unmarshal(text, s)
	if err != nil {
		// A later format may give known names other types.
		var h header
		_ = wire.Unmarshal(text, &h)
		s.Version = h.version
	}
	if s.Version > Version {
		return nil, &NewerError{s.Version}
	}
	if err != nil {
		return nil, err
	}
	return s, s.check()
}

// Stored is the state's file, for lockfile.Update. With no file both fields are nil.
type Stored struct {
	State  *State
	Damage error // the file cannot be used, which whoever holds the lock has to mend
	size   int
}

// UnmarshalJSON keeps references into data.
func (s *Stored) UnmarshalJSON(data []byte) error {
	s.State, s.Damage = Decode(data)
	s.size = len(data)
	return nil
}

// MarshalJSON implements json.Marshaler.
func (s *Stored) MarshalJSON() ([]byte, error) { return s.State.Encode(s.size), nil }

type header struct {
	version int
	unknown wire.Unknown
}

func (h *header) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "version", &h.version)
	return &h.unknown
}

// check refuses what would make a reader loop, or name a file that is not a job's.
func (s *State) check() error {
	if s.Version != Version {
		return errors.New("it has no version")
	}
	wildSize := min(s.Declared, s.LegacySize) < 0 || max(s.Declared, s.LegacySize) > MaxGPUs
	if wildSize || len(s.GPUs) > 8*MaxGPUs || s.LastID < 0 || s.LastID > MaxID+MaxID/2 {
		return errors.New("a count is out of range")
	}
	for _, j := range s.Jobs {
		if !j.Key.Valid() || j.Num < 0 || j.Num > MaxGPUs {
			return errors.New("a job is malformed")
		}
	}
	if slices.ContainsFunc(s.Missing, func(k Key) bool { return !k.Valid() }) {
		return errors.New("a job's id is malformed")
	}
	return nil
}

// Encode writes the state. sizeHint is about how long it will be.
func (s *State) Encode(sizeHint int) []byte {
	return append(wire.Marshal(make([]byte, 0, sizeHint+1024), s), '\n')
}

// Clone is a deep copy.
func (s *State) Clone() *State {
	clone := new(State)
	_ = wire.Unmarshal(string(s.Encode(0)), clone) // we have just written it
	return clone
}

// Job finds a job, or returns nil.
func (s *State) Job(key Key) *Job {
	if key == "" {
		return nil
	}
	for _, j := range s.Jobs {
		if j.Key == key {
			return j
		}
	}
	return nil
}

// Ancestors lists the job and those that it is nested in, innermost first.
func (s *State) Ancestors(key Key) []Key {
	var chain []Key
	for j := s.Job(key); j != nil && !slices.Contains(chain, j.Key); j = s.Job(j.Parent) {
		chain = append(chain, j.Key)
	}
	return chain
}

// Unclaim takes all of a job's GPUs from it.
func (s *State) Unclaim(j *Job, now Time) {
	if j.Holds() {
		s.Resample(j, now)
	}
	if spent := s.Spent(j, now); spent > 0 {
		s.Enrol(j.UID, now).Used += spent
	}
	j.GPUs = nil
}

// Resample has the driver asked again before anything is put on the job's GPUs.
func (s *State) Resample(j *Job, now Time) {
	for _, g := range s.Claimed(j) {
		g.Freed = now
	}
}

// Remove takes a job out, and remembers how long it ran.
func (s *State) Remove(j *Job, now Time) { s.remove(j, now, false) }

// RemoveFailed is Remove for a job that has not succeeded.
func (s *State) RemoveFailed(j *Job, now Time) { s.remove(j, now, true) }

func (s *State) remove(j *Job, now Time, cutShort bool) {
	const remembered = 20
	if len(j.GPUs) > 0 && j.Holds() && j.Parent == "" {
		s.Recent = append(s.Recent, j.Elapsed(now))
		s.Recent = s.Recent[max(0, len(s.Recent)-remembered):]
	}
	if j.Holds() && !j.Reserve {
		s.Enrol(j.UID, now).Remember(Run{j.Kind, j.Num, j.Elapsed(now), cutShort})
	}
	s.Unclaim(j, now)
	s.Jobs = slices.DeleteFunc(s.Jobs, func(other *Job) bool { return other == j })
}

// Resolve tells the jobs that depend on one that it has ended. failure says how
// it did not succeed, if so. It returns the jobs whose dependency has thereby failed.
func (s *State) Resolve(key Key, failure string) (failed []*Job) {
	// A run that a sweep has not started by its end never will be.
	unstarted := func(k Key) bool { return k.Sweep() == key && s.Job(k) == nil }
	for _, j := range s.Jobs {
		if len(j.After)+len(j.AfterAny) == 0 {
			continue
		}
		if failure != "" && slices.Contains(j.After, key) {
			j.DependencyFailed = DependencyFailure(key, failure)
			failed = append(failed, j)
		}
		if i := slices.IndexFunc(j.After, unstarted); i >= 0 {
			j.DependencyFailed = DependencyFailure(j.After[i], "never started")
			failed = append(failed, j)
		}
		over := func(k Key) bool { return k == key || unstarted(k) }
		j.After, j.AfterAny = slices.DeleteFunc(j.After, over), slices.DeleteFunc(j.AfterAny, over)
	}
	return failed
}

// DependencyFailure is the reason for cancelling a job whose dependency did not succeed.
func DependencyFailure(dependency Key, failure string) string {
	return "job " + string(dependency) + ", which it was to run after, " + failure
}
