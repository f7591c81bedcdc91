package private

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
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

func view(t *testing.T, v View) string {
	t.Helper()
	var out strings.Builder
	done := make(chan struct{})
	close(done)
	must(t, v.Follow(&out, done))
	return out.String()
}

func TestFollowerMissesNothingAcrossCuts(t *testing.T) {
	s := storeAt(t)
	l := s.KeepTerminal(1, "us: ")
	follower := &tail{path: s.LogPath(1, 0), own: &ownLines{}}
	defer follower.close()
	var want, got bytes.Buffer
	for round := range 20 {
		output := bytes.Repeat(fmt.Appendf(nil, "round %9d\n", round), 1<<16)
		want.Write(output)
		l.Output(output)
		if round%3 == 0 {
			l.Say("us: a line")
		}
		settle(t, l)
		must(t, follower.copyTo(&got))
	}
	if !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("the follower got %d bytes, want %d", got.Len(), want.Len())
	}
	if log := view(t, View{Path: follower.path}); len(log) > maxTerminalLog || !strings.HasPrefix(log, "us: earlier output was cut") {
		t.Errorf("the log has %d bytes, and begins %.50q", len(log), log)
	}
	if task := view(t, View{Path: follower.path, TaskOnly: true}); !strings.HasSuffix(want.String(), task) {
		t.Error("without gpurun's lines, the log is not the end of the output")
	}
}

func TestLogIsNotCutOnceItIsTheOnlyCopy(t *testing.T) {
	s := storeAt(t)
	l := s.KeepTerminal(1, "us: ")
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
	l := s.KeepTerminal(1, "us: ")
	l.KeepAll()
	for range 64 {
		l.Output(make([]byte, 1<<20))
	}
	if l.Flush(time.Hour) || l.size > cutSize+1<<20 {
		t.Errorf("it holds %d bytes, or says that they are written", l.size)
	}
	close(answer)
	settle(t, l)
	if log := view(t, View{Path: s.LogPath(1, 0)}); !strings.HasPrefix(log, "us: warning: 61865984 bytes") {
		t.Errorf("the log begins %.60q", log)
	}
}

func TestLastLines(t *testing.T) {
	s := storeAt(t)
	for id, test := range []struct {
		pieces string // of the task, and after ! of gpurun
		last   int
		quiet  bool
		want   string
	}{
		{"a\nb\nc\n", 2, false, "b\nc\n"},
		{"a\n\nc", 2, false, "\nc"},
		{"a\nb\n", 9, false, "a\nb\n"},
		{"a\nb\n", 0, false, ""},
		{"", 1, false, ""},
		{"a\n\r1%\r2%\r\n\r3%\r4%\r", 2, false, "2%\r\n4%\r"},
		{"a\n" + strings.Repeat("\r1%", blockSize) + "\r2%", 2, false, "a\n2%"},
		{"a\nb\n|!one|!two", 2, false, "one\ntwo\n"},
		{"a\nb\n|!one|c\n|!two", 2, true, "b\nc\n"},
		{"a\nb\nc|!one|!two|d|!three", 2, true, "b\ncd"},
		{"a\nb\nus: old\nc\nus: old\n", 2, true, "b\nc\n"},
	} {
		log, err := s.OpenLog(int64(id), 0)
		must(t, err)
		for piece := range strings.SplitSeq(test.pieces, "|") {
			if line, own := strings.CutPrefix(piece, "!"); own {
				err = WriteOwn(log, []byte(line+"\n"))
			} else {
				_, err = log.WriteString(piece)
			}
			must(t, err)
		}
		log.Close()
		if got := view(t, View{Path: log.Name(), Last: &test.last, TaskOnly: test.quiet, Prefix: "us: "}); got != test.want {
			t.Errorf("the last %d of %.40q: got %.40q, want %q", test.last, test.pieces, got, test.want)
		}
	}
}
