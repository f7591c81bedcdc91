package private

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"gpurun/internal/user/logfile"
)

func storeAt(t *testing.T) *Store {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	return Open("/pool")
}

func settle(t *testing.T, l *TerminalLog) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !l.Flush(time.Second); time.Sleep(time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatal("the log was never written")
		}
	}
}

func view(t *testing.T, v logfile.View) string {
	t.Helper()
	var out strings.Builder
	done := make(chan struct{})
	close(done)
	must(t, v.Follow(&out, done))
	return out.String()
}

func TestLogIsKeptShortWhileTheTerminalIsOpen(t *testing.T) {
	s := storeAt(t)
	l := s.KeepTerminal(1)
	for round := range 20 {
		l.Output(bytes.Repeat(fmt.Appendf(nil, "round %9d\n", round), 1<<16))
		settle(t, l)
	}
	log := view(t, logfile.View{Path: s.LogPath(1, 0)})
	if len(log) > maxTerminalLog || !strings.HasPrefix(log, "round         0\n") || !strings.HasSuffix(log, " 19\n") ||
		strings.Count(log, "were cut here, since a terminal's log") != 1 {
		t.Errorf("the log has %d bytes, and begins %.50q", len(log), log)
	}
	if gap := s.LogGap(1, 0); gap.Bytes > 0 {
		t.Errorf("its owner is told that %v", gap)
	}
}

func TestLogIsNotCutOnceItIsTheOnlyCopy(t *testing.T) {
	s := storeAt(t)
	l := s.KeepTerminal(1)
	l.KeepAll()
	for range 10 {
		l.Output(make([]byte, 1<<20))
		settle(t, l)
	}
	if info, err := os.Stat(s.LogPath(1, 0)); err != nil || info.Size() != 10<<20 {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestHomeThatHangsCostsBoundedMemoryAndOneWait(t *testing.T) {
	s, answer := storeAt(t), make(chan struct{})
	locate := s.place
	s.place = func() (place, error) {
		<-answer
		return locate()
	}
	l := s.KeepTerminal(1)
	l.KeepAll()
	for range 64 {
		l.Output(make([]byte, 1<<20))
	}
	if l.Flush(time.Hour) || l.size > cutSize+1<<20 {
		t.Errorf("it holds %d bytes, or says that they are written", l.size)
	}
	close(answer)
	settle(t, l)
	if log := view(t, logfile.View{Path: s.LogPath(1, 0)}); !strings.HasPrefix(log, "gpurun: warning: 61865984 bytes") {
		t.Errorf("the log begins %.60q", log)
	}
}
