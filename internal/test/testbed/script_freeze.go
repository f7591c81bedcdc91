package testbed

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// freeze stops a gpurun where it does not have the pool's lock. The lock is kept
// until every thread has stopped, since one that waits for it could still take it.
func (s *script) freeze(args []string) {
	pid := s.pid(args[0])
	lock, err := os.Open(s.bed.Path("pool/lock"))
	check(s, err)
	defer lock.Close()
	Eventually(s, "the pool's lock", func() bool { return unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil })
	s.signal([]string{"STOP", args[0]})
	Eventually(s, args[0]+" to stop", func() bool {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		return len(threads) > 0 && !slices.ContainsFunc(threads, func(thread os.DirEntry) bool {
			id, _ := strconv.Atoi(thread.Name())
			return processState(id) != "T"
		})
	})
	check(s, unix.Flock(int(lock.Fd()), unix.LOCK_UN)) // a child that is between fork and exec has the descriptor too
}
