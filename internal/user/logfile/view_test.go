package logfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openLog(t *testing.T, path string) *Writer {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	w := New(file)
	w.room.measure = func(*os.File) disk { return disk{} } // however full the machine's own is
	return w
}

func newLog(t *testing.T) (w *Writer, path string) {
	path = t.TempDir() + "/log"
	return openLog(t, path), path
}

func add(t *testing.T, path, text string) { fmt.Fprint(openLog(t, path), text) }

func view(t *testing.T, v View) string {
	t.Helper()
	var out strings.Builder
	done := make(chan struct{})
	close(done)
	must(t, v.Follow(&out, done))
	return out.String()
}

func TestFollowCopiesALogThatAppearsAndGrows(t *testing.T) {
	for name, test := range map[string]struct {
		changes *watcher
		poll    time.Duration
	}{"inotify alone": {newWatcher(), time.Hour}, "polling alone": {&watcher{}, time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			defer test.changes.close()
			if test.poll == time.Hour && test.changes.events == nil {
				t.Skip("no inotify instance is left")
			}
			path := t.TempDir() + "/runs/2.log"
			from, writer := io.Pipe()
			done := make(chan struct{})
			log := &reader{path: path, offset: 2}
			defer log.close()
			go func() { writer.CloseWithError(log.follow(writer, done, test.changes, test.poll)) }()
			expect := func(want string) {
				got := make([]byte, len(want))
				if _, err := io.ReadFull(from, got); err != nil || string(got) != want {
					t.Fatalf("got %q (%v), want %q", got, err, want)
				}
			}
			add(t, path, "..first")
			expect("first")
			add(t, path, "second")
			expect("second")
			must(t, os.WriteFile(path, []byte("anew"), 0o600))
			expect("anew")
			add(t, path, "last")
			close(done)
			if rest, err := io.ReadAll(from); err != nil || string(rest) != "last" {
				t.Errorf("the rest is %q, %v", rest, err)
			}
		})
	}
}

func TestFollowEndsWithNoLogOrNoReader(t *testing.T) {
	path := t.TempDir() + "/runs/2.log"
	done := make(chan struct{})
	close(done)
	must(t, View{Path: path}.Follow(io.Discard, done))

	add(t, path, "text")
	from, writer := io.Pipe()
	from.Close()
	if err := (View{Path: path}).Follow(writer, nil); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestLastLines(t *testing.T) {
	for _, test := range []struct {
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
		w, path := newLog(t)
		for piece := range strings.SplitSeq(test.pieces, "|") {
			if line, own := strings.CutPrefix(piece, "!"); own {
				w.Say([]byte(line + "\n"))
			} else {
				fmt.Fprint(w, piece)
			}
		}
		if got := view(t, View{Path: path, Last: &test.last, TaskOnly: test.quiet, Prefix: "us: "}); got != test.want {
			t.Errorf("the last %d of %.40q: got %.40q, want %q", test.last, test.pieces, got, test.want)
		}
	}
}
