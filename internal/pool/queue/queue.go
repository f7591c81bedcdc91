// Package queue is the protocol by which gpurun processes share a pool.
//
// Every change goes one way: take the lock, read the state, drop the jobs that
// have died, make the change, plan, ring the jobs concerned, write, unlock. A
// crash before the write only wakes some jobs for nothing.
//
// A job holds a lease, a FIFO that shows whether it lives, and a doorbell, a
// socket that wakes it. A grant is an offer, which the job takes up under the
// lock. One waiter, the watcher, looks out for crashes and samples the driver;
// its deputy looks out for the watcher; all others sleep, on a slow backstop.
package queue

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/shareddir"
	"gpurun/internal/user/config"
	"gpurun/lockfile"
)

const stateName = "state.json"

// Paths says where a pool keeps its files.
type Paths struct {
	Live    string // means nothing after a reboot
	Lasting string // the history, the last id and the declared size
	Legacy  string // the older scheduler's file
	Policy  []string
	Custom  bool // GPURUN_DIR chose them
}

// Locate finds the pool that this process is to use.
func Locate() Paths {
	if Allocation() != "" {
		return allocationPaths(machinePaths())
	}
	return machinePaths()
}

func machinePaths() Paths {
	dir := os.Getenv("GPURUN_DIR")
	if dir == "" {
		return Paths{
			Live: "/tmp/gpurun", Lasting: "/var/tmp/gpurun", Legacy: "/tmp/gpu_scheduler_info",
			Policy: []string{"/etc/gpurun.toml", "/var/tmp/gpurun/config.toml"},
		}
	}
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	return Paths{
		Live: dir, Lasting: dir, Legacy: dir + "/gpu_scheduler_info",
		Policy: []string{dir + "/config.toml"}, Custom: true,
	}
}

// Queue is one process's hold on a pool. One goroutine may use it at a time.
type Queue struct {
	Paths Paths

	// PutOffCtrlZ keeps the process from being stopped with the lock in its
	// hands. A keeper has no need: it handles Ctrl-Z between updates.
	PutOffCtrlZ bool

	// AwaitsDriver takes a driver that is not loaded for one that is about to be.
	AwaitsDriver bool

	// Verdict, if set, knows how some jobs have ended of which the history does not.
	Verdict func(*Queue, state.Key) (history.Line, bool)

	file    *lockfile.File
	dir     *shareddir.Dir
	lasting *shareddir.Dir
	rebuilt bool // we have just made the directory anew
	boot    string
	warn    func(string)
	warned  map[string]bool
	holder  int // of the lock, when we last failed to get it
	heldFor int // so many times in a row

	driver driver
	policy *config.Policy        // read lately, and not yet in the state
	terms  map[int]config.Policy // by uid, if it has tables
	sample *sample               // likewise
	past   *state.State          // for a state that is about to be begun
}

// Open opens a pool. warn hears of trouble that stops nothing, once each, and
// never while the lock is held.
func Open(paths Paths, warn func(string)) (*Queue, error) {
	q := &Queue{Paths: paths, warn: warn}
	var err error
	q.dir, err = shareddir.Open(paths.Live)
	if err == nil {
		q.file, err = lockfile.Open(paths.Live, stateName)
	}
	if err != nil {
		return nil, q.explain(err)
	}
	return q, nil
}

// Redirect has warnings go elsewhere from now on, each once more.
func (q *Queue) Redirect(warn func(string)) { q.warn, q.warned = warn, nil }

// Warn reports trouble, unless it has been reported before.
func (q *Queue) Warn(message string) {
	if q.warned == nil {
		q.warned = map[string]bool{}
	}
	if !q.warned[message] {
		q.warned[message] = true
		q.warn(message)
	}
}

// Complain warns of a failed update. On a crowded machine the lock may only be
// changing hands, so it is mentioned when its holder is stopped or stays the same.
func (q *Queue) Complain(err error) {
	var busy *lockfile.BusyError
	if errors.As(err, &busy) {
		file, statErr := os.Lstat(q.dir.Path(stateName))
		stateChanges := statErr == nil && time.Since(file.ModTime()).Abs() < LockWait
		if busy.PID != q.holder || stateChanges {
			q.holder, q.heldFor = busy.PID, 0
		}
		const tries = 4
		holder, _ := proc.Read(busy.PID) // one that cannot be seen is not stopped
		q.heldFor++
		if !holder.Stopped() && q.heldFor < tries {
			return
		}
	}
	q.Warn(err.Error())
}

// Now reads the clock that the state uses.
func Now() state.Time {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // in Linux since 2.6.39
	return state.Time(now.Nano())
}

// Wall converts a time in the state to the time of day.
func Wall(t state.Time) time.Time { return time.Now().Add(t.Sub(Now())) }

// Peek reads the state without the lock, so it may show jobs that have died.
func (q *Queue) Peek() (*state.State, error) {
	data, err := q.file.Read()
	if err != nil {
		return nil, q.explain(err)
	}
	if data == nil {
		return &state.State{Version: state.Version}, nil
	}
	s, err := state.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", q.dir.Path(stateName), err)
	}
	return s, nil
}

// Lasting opens the directory of the files that outlive a reboot.
func (q *Queue) Lasting() (*shareddir.Dir, error) {
	if q.Paths.Lasting == q.Paths.Live {
		return q.dir, nil
	}
	if q.lasting != nil && q.lasting.Gone() {
		q.lasting.Close()
		q.lasting = nil
	}
	var err error
	if q.lasting == nil {
		q.lasting, err = shareddir.Open(q.Paths.Lasting)
	}
	return q.lasting, err
}

// reopen follows the directory if it has been removed or replaced.
func (q *Queue) reopen() error {
	if !q.dir.Gone() {
		return nil
	}
	dir, err := shareddir.Open(q.Paths.Live)
	if err == nil {
		q.dir.Close()
		q.dir, q.rebuilt = dir, true
	}
	return err
}

// explain adds the way out to a failure of the file system.
func (q *Queue) explain(err error) error {
	switch {
	case err == nil || !strings.Contains(err.Error(), q.Paths.Live):
	case errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT):
		return fmt.Errorf("%w; free some space there", err)
	case errors.Is(err, os.ErrPermission) && MissingGroup(q.Paths.Live) != "":
		return fmt.Errorf("%w; the queue is for the group %s, so ask an administrator to add you to it, then log in again",
			err, MissingGroup(q.Paths.Live))
	case errors.Is(err, os.ErrPermission) || errors.Is(err, unix.EROFS) || errors.Is(err, unix.ENOTDIR):
		return fmt.Errorf("%w; %s must be a directory that all its users can write, and not sticky (chmod 777), "+
			"or set GPURUN_DIR to one", err, q.Paths.Live)
	}
	return err
}

// MissingGroup names the group to which a directory is limited, if we are not in it.
func MissingGroup(dir string) string {
	var info unix.Stat_t
	if unix.Stat(dir, &info) != nil || info.Mode&0o070 != 0o070 || unix.Access(dir, unix.W_OK|unix.X_OK) == nil {
		return ""
	}
	gid := strconv.Itoa(int(info.Gid))
	if group, err := user.LookupGroupId(gid); err == nil {
		return group.Name
	}
	return gid
}

// Busy reports whether an update failed only because another process kept the lock.
func Busy(err error) bool {
	var busy *lockfile.BusyError
	return errors.As(err, &busy)
}
