package proc

import (
	"errors"
	"os"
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
	if _, scarce := threadLimit(); scarce {
		ReserveThreads()
	}
}

func threadLimit() (limit int, scarce bool) {
	const ample = 8192
	var rlimit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &rlimit) != nil || rlimit.Cur >= ample {
		return ample, false
	}
	return int(rlimit.Cur), true
}

// RoomFor reports whether the user's ulimit -u leaves room for so many more
// threads, as far as can be seen from here.
func RoomFor(threads int) bool {
	limit, scarce := threadLimit()
	if !scarce || os.Getuid() == 0 { // to whom the limit does not apply
		return true
	}
	for _, p := range All() {
		if uid, known := Owner(p.PID); known && uid == os.Getuid() {
			threads += p.threads
		}
	}
	return threads <= limit
}

// Exhausted reports whether a process could not be started for want of something that may come back.
func Exhausted(err error) bool {
	return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.ENFILE) ||
		errors.Is(err, unix.EMFILE)
}
