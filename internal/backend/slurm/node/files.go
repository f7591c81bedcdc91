package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/sys/atomicfile"
	"gpurun/internal/user/private"
)

// The files in a job's private directory. Those of a run have ".K" after the name.
const (
	ResultName    = "result"    // from the node
	RefusedName   = "refused"   // from a node on which no gpurun runs, with the words for that
	CancelledName = "cancelled" // from --cancel
	LimitName     = "limit"     // from --amend, in milliseconds
	GraceName     = "grace"     // from --cancel --grace, likewise
	StopName      = "stop"      // for the task
	retriedName   = "retried"
	masterName    = "master" // where the ranks of an attempt meet
	firstName     = "first"  // a link to the rank that decides how an attempt ends
)

// How an attempt stands, in a Result.
const (
	Running     = "running"
	Exited      = "exit"
	TimedOut    = "time"
	Stopped     = "stop"
	Interrupted = "interrupt"
)

// A Result is what a node has written last.
type Result struct {
	Cause        string
	Code         int
	Began, Ended time.Time
	Attempt      int

	// A release's launcher wrote neither.
	Reason  string // for an exit
	Remarks []string
}

// ParseResult gives nil for what is no result.
func ParseResult(text string) *Result {
	var r Result
	var began, ended int64
	if _, err := fmt.Sscanf(text, "%s %d %d %d %d\n", &r.Cause, &r.Code, &began, &ended, &r.Attempt); err != nil {
		return nil
	}
	if began > 0 && ended > 0 {
		r.Began, r.Ended = time.Unix(began, 0), time.Unix(ended, 0)
	}
	if lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n"); len(lines) > 1 {
		r.Reason, r.Remarks = lines[1], lines[2:]
	}
	return &r
}

func (r Result) encode() []byte {
	text := fmt.Appendf(nil, "%s %d %d %d %d\n", r.Cause, r.Code, r.Began.Unix(), r.Ended.Unix(), r.Attempt)
	for _, line := range append([]string{r.Reason}, r.Remarks...) {
		text = fmt.Appendln(text, strings.ReplaceAll(line, "\n", " "))
	}
	return text
}

func causeOf(o job.Outcome) string {
	switch o.Cause {
	case job.Exited, job.Refused:
		return Exited
	case job.TimedOut:
		return TimedOut
	case job.Interrupted:
		return Interrupted
	}
	return Stopped
}

// Files are those of one job, or of one of a sweep's runs.
type Files struct {
	Dir string
	Run int64
}

func (f Files) path(name string) string { return filepath.Join(f.Dir, private.RunFile(name, f.Run)) }

// Read gives "" for a file that cannot be read.
func (f Files) Read(name string) string {
	data, _ := os.ReadFile(f.path(name))
	return string(data)
}

func (f Files) write(name string, data []byte) error {
	return atomicfile.Write(f.path(name), data, 0o600, false)
}

// Cancelled reports whether --cancel has named the run, or the whole job.
func (f Files) Cancelled() bool {
	_, err := os.Lstat(f.path(CancelledName))
	return err == nil || f.Run > 0 && Files{Dir: f.Dir}.Cancelled()
}

// Time reads a duration that is set for the run, or else for the whole job.
func (f Files) Time(name string) (d time.Duration, found bool) {
	ms, err := strconv.ParseInt(strings.TrimSpace(f.Read(name)), 10, 64)
	if err != nil && f.Run > 0 {
		return Files{Dir: f.Dir}.Time(name)
	}
	return time.Duration(ms) * time.Millisecond, err == nil
}

// refresh makes NFS forget that a file was missing.
func (f Files) refresh() {
	if dir, err := os.Open(f.Dir); err == nil {
		_, _ = dir.ReadDir(1) // opening it is what counts
		dir.Close()
	}
}
