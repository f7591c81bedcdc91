package testbed

import (
	"bytes"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

func (b *Bed) processes() []proc.Process {
	return marked(func(bed string) bool { return bed == b.Dir })
}

func signalAll(processes []proc.Process, sig unix.Signal) {
	for _, p := range processes {
		_ = p.Signal(sig) // it may have just gone
	}
}

// AwaitQuiet waits until none of the Bed's processes is left.
func (b *Bed) AwaitQuiet() {
	b.t.Helper()
	// One empty pass proves little: a process in mid-exec shows no environment.
	emptyPasses := 0
	Eventually(b.t, "every process to end", func() bool {
		emptyPasses++
		if len(b.processes()) > 0 {
			emptyPasses = 0
		}
		return emptyPasses == 5
	})
}

// reboot ends the Bed's processes as a power cut does, with SIGKILL, or as a
// shutdown does, with SIGTERM, which may reach some early. Then it removes what would be in /tmp.
// It returns the time from the first signal to the last.
func (b *Bed) reboot(sig unix.Signal, early []proc.Process) time.Duration {
	b.t.Helper()
	if sig == unix.SIGKILL {
		signalAll(b.processes(), unix.SIGSTOP) // in a power cut, nobody sees another die
		check(b.t, killMarked(func(bed string) bool { return bed == b.Dir }))
	}
	all, began := b.processes(), time.Now()
	if len(early) > 0 {
		signalAll(early, sig)
		time.Sleep(20 * time.Millisecond)
	}
	signalAll(all, sig)
	spread := time.Since(began)
	b.AwaitQuiet()
	for _, pattern := range []string{"pool/state.json*", "pool/lock", "pool/probe", "pool/*.lease", "pool/*.bell", "*.pid"} {
		paths, _ := filepath.Glob(b.Path(pattern))
		for _, path := range paths {
			check(b.t, os.RemoveAll(path))
		}
	}
	// The kernel's boot id stays the same here, so the one on record has to change.
	if calendar, err := os.ReadFile(b.Path("pool/calendar.json")); err == nil {
		calendar = bytes.ReplaceAll(calendar, []byte(`"boot":"`), []byte(`"boot":"before-`))
		check(b.t, os.WriteFile(b.Path("pool/calendar.json"), calendar, 0o644))
	}
	return spread
}

func (s *script) quiet([]string) { s.bed.AwaitQuiet() }

func (s *script) reboot(args []string) {
	if args[0] != "KILL" && args[0] != "TERM" {
		s.Fatalf("expected: KILL|TERM")
	}
	var early []proc.Process
	for _, target := range args[1:] {
		early = append(early, s.bed.Process(s.pid(target)))
	}
	// That is how long the next job is kept back for a shutdown's signal to reach it.
	s.skipIfOver(100*time.Millisecond, s.bed.reboot(unix.SignalNum("SIG"+args[0]), early))
}
