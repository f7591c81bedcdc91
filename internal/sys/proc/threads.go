package proc

import (
	"runtime"
	"sync"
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
