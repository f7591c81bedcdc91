package slurm

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A row is what squeue says of a job, or of one task of an array.
type row struct {
	id         string // 12, or 12_3
	state      string
	code       int // as a shell would give it
	node       string
	start, end time.Time
	reason     string
	comment    string
	name       string
}

// The separator is a character that no sane name or reason has.
const (
	separator = "\x1f"
	fields    = "JobArrayID State exit_code NodeList StartTime EndTime Reason Comment Name"
)

// rows lists all the user's jobs that Slurm remembers. Naming them would make
// squeue fail once one has been forgotten.
func (c client) rows() ([]row, error) {
	format := strings.Join(strings.Fields(fields), ":0"+separator+",") + ":0"
	out, err := c.ask("squeue", "--noheader", "--all", "--array", "--states=all", "--user="+strconv.Itoa(os.Getuid()),
		"--Format="+format)
	return parseRows(out), err
}

func parseRows(text string) (rows []row) {
	for line := range strings.Lines(text) {
		f := strings.SplitN(strings.TrimSuffix(line, "\n"), separator, 9)
		if len(f) < 9 || f[0] == "" || strings.Trim(f[0], "0123456789_") != "" {
			continue
		}
		r := row{
			id: f[0], state: f[1], code: exitCode(f[2]), node: f[3], start: epoch(f[4]), end: epoch(f[5]), reason: f[6],
			comment: f[7], name: f[8],
		}
		if r.reason == "None" {
			r.reason = ""
		}
		rows = append(rows, r)
	}
	return rows
}

// exitCode reads CODE:SIGNAL, or the wait status that Slurm gave before 23.02.
func exitCode(text string) int {
	first, second, split := strings.Cut(text, ":")
	number, _ := strconv.ParseUint(first, 10, 32)
	status := syscall.WaitStatus(number)
	if signal, _ := strconv.ParseUint(second, 10, 7); split {
		status = status<<8 | syscall.WaitStatus(signal)
	}
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return max(status.ExitStatus(), 0)
}

func epoch(text string) time.Time {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n > 0 {
		return time.Unix(n, 0)
	}
	return time.Time{}
}

// ended takes a state that it does not know for a live one.
func (r *row) ended() bool {
	return slices.Contains([]string{"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "PREEMPTED", "NODE_FAIL",
		"BOOT_FAIL", "OUT_OF_MEMORY"}, r.state)
}

// phase is the state of a live job in the words of gpurun --status.
func (r *row) phase() string {
	switch r.state {
	case "RUNNING", "RESIZING", "SIGNALING":
		return "running"
	case "SUSPENDED", "STOPPED":
		return "paused"
	case "COMPLETING", "STAGE_OUT":
		return "stopping"
	}
	return "waiting"
}
