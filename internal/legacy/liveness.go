package legacy

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	clockTick  = 10 * time.Millisecond // USER_HZ is 100 on amd64 and arm64
	startSlack = time.Minute
	zoneStep   = 15 * time.Minute
	zoneSpread = 26 * time.Hour
)

// live errs towards yes: a wrong no would put a second job on the GPU.
func (c Claim) live() bool {
	if c.PID == 0 {
		return true
	}
	if errors.Is(unix.Kill(c.PID, 0), unix.ESRCH) {
		return false
	}
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(c.PID) + "/stat")
	// Fields from the third on. The second, the name, may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	const state, threads, startTicks = 0, 17, 19
	if err != nil || len(fields) <= startTicks {
		return true // hidepid hides other users' processes
	}
	// A process whose first thread has exited shows as a zombie while the rest run.
	if fields[state] == "Z" && fields[threads] == "1" {
		return false
	}
	var uptime unix.Timespec
	ticks, err := strconv.ParseInt(fields[startTicks], 10, 64)
	if err != nil || c.Started.IsZero() || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return true
	}
	age := time.Duration(uptime.Nano()) - time.Duration(ticks)*clockTick
	return !reused(time.Now().Add(-age).Sub(c.Started))
}

// reused judges a process that started this long after the claim's task_start.
// That time names no zone, and its writer's TZ may differ from ours, so a gap
// that two zones could explain proves nothing.
func reused(gap time.Duration) bool {
	if gap <= startSlack {
		return false
	}
	return gap > zoneSpread+startSlack || (gap-gap.Round(zoneStep)).Abs() > startSlack
}
