package proc

import (
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// Limit is what EAGAIN means when a process is started.
const Limit = "you have as many processes and threads as you may; end some, or raise ulimit -u"

// ReserveThreads starts all the threads that this process will need. A task may
// use up its user's processes, and Go dies when it cannot start a thread. It
// keeps idle ones for good.
var ReserveThreads = sync.OnceFunc(func() {
	const running, blocked = 2, 10
	runtime.GOMAXPROCS(min(running, runtime.GOMAXPROCS(0)))
	var all sync.WaitGroup
	all.Add(running + blocked)
	for range running + blocked {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			all.Done()
			all.Wait()
		}()
	}
	all.Wait()
})

// ReserveThreadsIfScarce comes before a task starts. The shortest tasks are spared
// the reserve otherwise, but a low limit can be used up in an instant.
func ReserveThreadsIfScarce() {
	const scarce = 8192
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) == nil && limit.Cur < scarce {
		ReserveThreads()
	}
}
