package report

import (
	"os"
	"sync"
	"time"

	"gpurun/internal/sys/proc"
	"gpurun/internal/task/pause"
	"gpurun/internal/text/display"
	"gpurun/status"
)

// Pausable lists the processes on the caller's gpu_pause stack, less the
// keepers that stand there for a borrower.
func Pausable() []status.Process {
	stack, _ := inTime(func() []pause.Server {
		stack, _ := pause.Stack() // one that cannot be read has nothing to show
		return stack
	})
	self, _ := os.Stat("/proc/self/exe")
	var asked sync.WaitGroup
	rows := make([]status.Process, 0, len(stack))
	for _, server := range stack {
		if proc.Runs(server.PID, self) {
			continue
		}
		rows = append(rows, status.Process{
			PID: &server.PID, User: new(display.User(os.Geteuid())),
			Command: display.Command(display.Mask(proc.Args(server.PID))),
		})
		row := &rows[len(rows)-1]
		asked.Go(func() {
			if reply, err := pause.Send(server.Socket, "status", time.Second); err == nil {
				row.State = &reply
			}
		})
	}
	asked.Wait()
	return rows
}
