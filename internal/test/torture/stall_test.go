package torture

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// Under this name the test binary holds a process with ptrace. To gpurun that one
// is not stopped, and yet it does nothing, as when it is stuck in the kernel.
const stallerName = "torture-staller"

// stall reports whether the process is a waiter.
func (m *machine) stall(pid int, random *rand.Rand) bool {
	p, ours := m.identify(pid)
	if !ours || p.role != "waiter" {
		return false
	}
	length := time.Duration(random.IntN(300)) * time.Millisecond
	if random.IntN(20) == 0 {
		length = 4 * time.Second // longer than an offer stands
	}
	cmd := &exec.Cmd{
		Path: m.bed.Path(taskName), Env: m.bed.Env,
		Args: append([]string{stallerName}, strings.Fields(fmt.Sprint(p.PID, p.Start, int64(length)))...),
	}
	go func() {
		if cmd.Run() == nil {
			m.count("stalled waiters")
		}
	}()
	return true
}

// runStaller lets go by exiting. It takes the pool's lock first, so that the waiter is not caught with it.
func runStaller() int {
	runtime.LockOSThread()
	var pid int
	var start int64
	var length time.Duration
	if _, err := fmt.Sscan(strings.Join(os.Args[1:], " "), &pid, &start, &length); err != nil {
		return 1
	}
	lock, err := os.Open(inBed("pool/lock"))
	if err != nil || unix.Flock(int(lock.Fd()), unix.LOCK_EX) != nil {
		return 1
	}
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	if !proc.Alive(pid, start) {
		return 1
	}
	// The first thread's exit would be told only after the others'.
	time.AfterFunc(length+time.Second, func() { os.Exit(1) })
	for _, entry := range threads {
		thread, _ := strconv.Atoi(entry.Name())
		if unix.PtraceSeize(thread) != nil || unix.PtraceInterrupt(thread) != nil {
			return 1
		}
		// Its news is left, since a signal in it would otherwise be lost.
		_ = unix.Waitid(unix.P_PID, thread, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WALL|unix.WNOWAIT, nil)
	}
	lock.Close()
	time.Sleep(length)
	return 0
}
