package testbed

import (
	"os"

	"golang.org/x/sys/unix"
)

// freeze stops a gpurun where it does not have the pool's lock. The lock is kept
// until every thread has stopped, since one that waits for it could still take it.
func (s *script) freeze(args []string) {
	s.pid(args[0]) // its file may be yet to come, from a job that needs the lock
	lock, err := os.Open(s.bed.Path("pool/lock"))
	check(s, err)
	defer lock.Close()
	Eventually(s, "the pool's lock", func() bool { return unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil })
	s.signal([]string{"STOP", args[0]})
	s.await([]string{"stopped", args[0]})
	check(s, unix.Flock(int(lock.Fd()), unix.LOCK_UN)) // a child that is between fork and exec has the descriptor too
}
