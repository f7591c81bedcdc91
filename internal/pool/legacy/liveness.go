package legacy

import (
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

const (
	startSlack = time.Minute
	zoneStep   = 15 * time.Minute
	zoneSpread = 26 * time.Hour
)

// live errs towards yes: a wrong no would put a second job on the GPU.
func (c Claim) live() bool {
	if c.PID == 0 {
		return true
	}
	if proc.Gone(c.PID) {
		return false
	}
	var uptime unix.Timespec
	p, err := proc.Read(c.PID) // fails if hidepid hides it
	if err != nil || c.Started.IsZero() || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return true
	}
	age := time.Duration(uptime.Nano()) - time.Duration(p.Start)*(time.Second/proc.TicksPerSecond)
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
