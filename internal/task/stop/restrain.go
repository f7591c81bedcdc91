package stop

import (
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// restrain keeps a launcher from acting until it is released. Only its main thread
// is stopped, as a debugger would: another thread of torchrun serves the store
// through which the ranks meet, and saving may need it. Where tracing is
// forbidden, all of it is stopped, and the SIGCONT after its signal ends that.
func restrain(p proc.Process) (release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	go func() {
		// The tracer is a thread. It must not end, or a task that it once started
		// would get its parent-death signal.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if unix.PtraceSeize(p.PID) != nil || unix.PtraceInterrupt(p.PID) != nil {
			_ = p.Signal(unix.SIGSTOP) // it may have just gone
			close(held)
			return
		}
		close(held)
		<-released
		for unix.PtraceDetach(p.PID) != nil && alive(p) {
			time.Sleep(Interval) // it has yet to stop
		}
		// A parent learns of a death only after the tracer has.
		if now, err := proc.Read(p.PID); err == nil && now.Start == p.Start && now.Parent != os.Getpid() {
			_, _ = unix.Wait4(p.PID, nil, unix.WALL, nil)
		}
	}()
	<-held
	return func() { close(released) }
}
