package logfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

const lineSize = 16

// lines gives numbered ones, so that any loss or repetition shows.
func lines(from, count int) (text []byte) {
	for n := range count {
		text = fmt.Appendf(text, "%015d\n", from+n)
	}
	return text
}

// wantEnds checks that a log is the beginning and the end of the output, and that the line between them is true.
func wantEnds(t *testing.T, log string, output []byte) {
	t.Helper()
	head, rest, found := strings.Cut(log, prefix+"warning: ")
	mark, tail, _ := strings.Cut(rest, "\n")
	if !found || head == "" || tail == "" || !bytes.HasPrefix(output, []byte(head)) || !bytes.HasSuffix(output, []byte(tail)) {
		t.Fatalf("the log of %d bytes is not the two ends of the output, around %q", len(log), mark)
	}
	if want := fmt.Sprint(len(output)-len(head)-len(tail), " bytes of output were cut here"); !strings.HasPrefix(mark, want) {
		t.Errorf("the gap says %q, want %q", mark, want)
	}
	if len(head)%lineSize != 0 || len(tail)%lineSize != 0 {
		t.Error("a line was split")
	}
}

func contents(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// Whatever is written, said and cut, by either of two writers: a follower that keeps
// up misses nothing, the index stays true, and positions never move.
func TestCutsKeepEveryReaderRight(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		first, path := newLog(t)
		writers := []*Writer{first, openLog(t, path)}
		follower := &reader{path: path, own: &ownLines{}}
		defer follower.close()
		var output, followed bytes.Buffer
		for range rapid.IntRange(1, 30).Draw(r, "steps") {
			w := writers[rapid.IntRange(0, 1).Draw(r, "writer")]
			switch rapid.IntRange(0, 3).Draw(r, "step") {
			case 0:
				w.Say([]byte("!\n"))
			case 1:
				end := End(path)
				must(t, w.Cut(rapid.Int64Range(0, 3000).Draw(r, "head"), rapid.Int64Range(0, 3000).Draw(r, "tail"), ForRoom))
				if End(path) != end {
					r.Fatalf("the end moved from %d to %d", end, End(path))
				}
			default:
				text := lines(output.Len(), 200)[:rapid.IntRange(0, 200*lineSize).Draw(r, "bytes")]
				fmt.Fprintf(io.MultiWriter(w, &output), "%s", text)
			}
			must(t, follower.copyTo(&followed))
		}
		if followed.String() != output.String() {
			r.Fatalf("the follower got %d bytes, want %d", followed.Len(), output.Len())
		}
		log, task := contents(t, path), view(t, View{Path: path, TaskOnly: true})
		if strings.ContainsAny(task, "!\x00") ||
			digits(task) != digits(strings.Replace(log, string(GapIn(path).line()), "", 1)) {
			r.Fatalf("without gpurun's lines, %q is %q", log, task)
		}
	})
}

func digits(text string) string { return strings.NewReplacer("!", "", "\n", "").Replace(text) }

func TestFollowerThatIsOvertakenSeesTheGap(t *testing.T) {
	w, path := newLog(t)
	follower, got := &reader{path: path}, new(strings.Builder)
	defer follower.close()
	fmt.Fprintf(w, "%shalf", lines(0, 100))
	must(t, follower.copyTo(got))
	fmt.Fprintf(w, "\n%s", lines(100, 1000))
	must(t, w.Cut(10*lineSize, 10*lineSize, ForRoom))
	must(t, follower.copyTo(got))
	if want := fmt.Sprintf("%shalf\n%s%s", lines(0, 100), GapIn(path).line(), lines(1090, 10)); got.String() != want {
		t.Errorf("it ends %q", got.String()[100*lineSize:])
	}
}

func TestFollowerRacingTheCutsRepeatsAndInventsNothing(t *testing.T) {
	w, path := newLog(t)
	w.room.measure = func(*os.File) disk { return disk{size: 16 << 20} }
	done, got := make(chan struct{}), new(bytes.Buffer)
	const count = 1 << 18
	go func() {
		defer close(done)
		w.Drain(bytes.NewReader(lines(0, count)))
	}()
	must(t, View{Path: path}.Follow(got, done))
	next, skipped := 0, false
	for line := range strings.Lines(got.String()) {
		var n int
		if _, err := fmt.Sscanf(line, "%15d\n", &n); err != nil || len(line) != lineSize {
			skipped = true
			continue
		}
		if n < next || n > next && !skipped {
			t.Fatalf("line %d came when %d was due", n, next)
		}
		next, skipped = n+1, false
	}
	if next != count {
		t.Errorf("it stopped at line %d", next)
	}
}

func TestLatestGoesByPositionsAndStopsAtTheGap(t *testing.T) {
	w, path := newLog(t)
	fmt.Fprintf(w, "an old error\n%s", lines(0, 1000))
	second := End(path)
	fmt.Fprint(w, "the second attempt\n")
	must(t, w.Cut(100, 100, ForRoom))
	if got, _ := Latest(path, second, 1<<20); got != "the second attempt\n" {
		t.Errorf("from its position on: %q", got)
	}
	if got, _ := Latest(path, 0, 1<<20); got != string(lines(995, 5))+"the second attempt\n" {
		t.Errorf("from the start on: %q", got)
	}
}

func TestLogThatItsOwnerEmptiesBeginsAnew(t *testing.T) {
	w, path := newLog(t)
	output := lines(0, 1000)
	fmt.Fprintf(w, "%s", output)
	must(t, w.Cut(1000, 1000, ForRoom))
	must(t, os.Truncate(path, 0))
	fmt.Fprintf(w, "%s", output)
	if gap := GapIn(path); gap.Bytes > 0 {
		t.Errorf("it still says that %v", gap)
	}
	must(t, w.Cut(2000, 1000, ForRoom))
	wantEnds(t, contents(t, path), output)
}

func TestStoppedReaderDoesNotKeepTheWriter(t *testing.T) {
	w, path := newLog(t)
	w.Say([]byte("ours\n"))
	list, err := os.Open(IndexPath(path))
	must(t, err)
	defer list.Close()
	must(t, unix.Flock(int(list.Fd()), unix.LOCK_SH))
	for range 3000 { // at a second each, this would outlast the test
		w.Say([]byte("ours\n"))
	}
	if got := strings.Count(contents(t, path), "ours\n"); got != 3001 {
		t.Errorf("it has %d lines", got)
	}
}

func TestLinesKnownByTheirPrefixStayHiddenAfterACut(t *testing.T) {
	w, path := newLog(t)
	fmt.Fprintf(w, "us: started\n%sus: ended\n", lines(0, 1000))
	must(t, w.Cut(30, 30, ByPruning))
	if got := view(t, View{Path: path, TaskOnly: true, Prefix: "us: "}); got != string(lines(0, 1))+string(lines(999, 1)) {
		t.Errorf("got %q", got)
	}
}
