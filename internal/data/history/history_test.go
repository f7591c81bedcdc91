package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/shareddir"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDir(t testing.TB) *shareddir.Dir {
	t.Helper()
	dir, err := shareddir.Open(t.TempDir())
	must(t, err)
	t.Cleanup(func() { dir.Close() })
	return dir
}

func epoch() time.Time { return time.Unix(1_800_000_000, 123456789) }

func ordinary(id int64) Line {
	ended := epoch().Add(time.Duration(id) * time.Minute)
	return Line{
		ID: id, UID: 1000 + int(id%3), Name: "lr-sweep", State: Succeeded, Dir: "/home/someone/projects/language-model",
		Command: []string{"python", "train.py", "--config", "configs/7b.yaml", "--lr", "3e-4"},
		Num:     2, GPUs: []string{"0", "1"}, PID: 412123, Attempts: 1, ExitCode: new(0), Ran: time.Hour,
		Submitted: ended.Add(-2 * time.Hour), Started: ended.Add(-time.Hour), Ended: ended,
		PeakMiB: new(int64(71002)), MeanUtilization: new(97.5), EnergyJoules: new(2.5e6),
	}
}

func full() Line {
	r := ordinary(7)
	r.Run, r.Priority, r.Reason, r.Runs, r.RunsFailed = 3, -2, "because", 10, 4
	r.Dirty = new(false)
	r.Params, r.Commit, r.Changed, r.User = []string{"lr=0.1"}, "0a1b2c3", []string{"train.py"}, "alice"
	r.Edits = "9f3e00"
	r.CPUs, r.RAMMiB, r.PeakRAMMiB, r.Masked, r.CauseClass = 4, 2048, 1500, true, GPUError
	r.Suspects = []string{"1"}
	r.Reservation, r.Nested, r.Preemptible, r.SlurmID, r.Idle, r.Share = true, true, true, "991", time.Minute, 0.25
	return r
}

func add(t testing.TB, dir *shareddir.Dir, records ...Line) {
	t.Helper()
	for _, r := range records {
		must(t, Append(dir, r))
	}
}

func addRaw(t testing.TB, dir *shareddir.Dir, text string) {
	t.Helper()
	file, err := dir.OpenFile(currentName, os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	must(t, err)
	_, err = file.WriteString(text)
	must(t, errors.Join(err, file.Close()))
}

func ids(t testing.TB, dir *shareddir.Dir, filter Filter) []int64 {
	t.Helper()
	records, err := Read(dir, filter)
	must(t, err)
	var ids []int64
	for _, r := range records {
		ids = append(ids, r.ID)
	}
	return ids
}

func wantIDs(t *testing.T, dir *shareddir.Dir, filter Filter, want ...int64) {
	t.Helper()
	if got := ids(t, dir, filter); !slices.Equal(got, want) {
		t.Errorf("filter %+v gave %v, want %v", filter, got, want)
	}
}

func TestEveryFieldComesBack(t *testing.T) {
	want := full()
	for field, value := range reflect.ValueOf(want).Fields() {
		if value.IsZero() {
			t.Errorf("the fixture lacks %s", field.Name)
		}
	}
	dir := newDir(t)
	add(t, dir, want)
	if got, _ := Find(dir, want.ID, want.Run); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func FuzzEncodeAgreesWithEncodingJSON(f *testing.F) {
	f.Add("plain", int64(1), 0.5)
	f.Add("", int64(0), 0.0)
	f.Add("\"\\\n\x00\x1b<\u2028é😀\xff", int64(math.MinInt64), 1e300)
	f.Fuzz(func(t *testing.T, text string, number int64, share float64) {
		if len(text) > 1000 || math.IsNaN(share) || math.IsInf(share, 0) || share == 0 && math.Signbit(share) {
			t.Skip()
		}
		for _, r := range []Line{full(), {}} {
			r.Name, r.State, r.Command, r.Runs, r.Share = text, text, []string{text, "", text}, number, share
			r.Submitted, r.Started, r.Ended = r.Submitted.UTC(), r.Started.UTC(), r.Ended.UTC()
			reference, err := json.Marshal(storedRecord{Version: version, Line: r})
			must(t, err)
			line := encode(nil, r)
			var got, want any
			must(t, errors.Join(json.Unmarshal(line, &got), json.Unmarshal(reference, &want)))
			if !reflect.DeepEqual(got, want) || bytes.IndexByte(line, '\n') != len(line)-1 {
				t.Errorf("got  %swant %s", line, reference)
			}
		}
	})
}

func TestALineStartsWithItsHead(t *testing.T) {
	for _, r := range []Line{full(), {ID: 1}} {
		if h, ok := parseHead(encode(nil, Line{ID: r.ID, Run: r.Run, UID: r.UID, State: Lost})); !ok || h.id != r.ID ||
			h.run != r.Run || h.uid != int64(r.UID) {
			t.Errorf("job %d.%d has the head %+v (%v)", r.ID, r.Run, h, ok)
		}
	}
}

func FuzzDecodeAgreesWithEncodingJSON(f *testing.F) {
	f.Add("plain", int64(1), 0.5)
	f.Add("\"\\\n\x00\x1b<\u2028é😀\xff", int64(math.MinInt64), 1e300)
	f.Fuzz(func(t *testing.T, text string, number int64, share float64) {
		r := full()
		r.Name, r.Command, r.PeakMiB, r.EnergyJoules = text, []string{text, ""}, &number, &share
		line, err := json.Marshal(storedRecord{Version: version, Line: r})
		if err != nil {
			t.Skip()
		}
		var want Line
		must(t, json.Unmarshal(line, &want))
		want.Submitted, want.Started, want.Ended = want.Submitted.Local(), want.Started.Local(), want.Ended.Local()
		if got, ok := decode(line); !ok || !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v (%v)\nwant %+v", got, ok, want)
		}
	})
}

func TestExtremeRecordIsCutAndKept(t *testing.T) {
	long := strings.Repeat("\x01", 1<<20)
	r := Line{ID: 1, State: long, Name: long, Dir: long, Reason: long, SlurmID: long, Command: []string{long},
		GPUs: make([]string, 1<<20), EnergyJoules: new(math.NaN()), Share: math.Inf(1)}
	if size := len(encode(nil, r)); size > maxLineBytes {
		t.Errorf("the line has %d bytes", size)
	}
	dir := newDir(t)
	add(t, dir, r, ordinary(2))
	wantIDs(t, dir, Filter{}, 1, 2)
}

func TestFilters(t *testing.T) {
	dir := newDir(t)
	wantIDs(t, dir, Filter{})
	for id := range int64(6) {
		add(t, dir, ordinary(id+1))
	}
	wantIDs(t, dir, Filter{Last: 2}, 5, 6)
	wantIDs(t, dir, Filter{UID: new(1001)}, 1, 4)
	wantIDs(t, dir, Filter{UID: new(0)})
	wantIDs(t, dir, Filter{Since: ordinary(4).Ended}, 4, 5, 6)
	wantIDs(t, dir, Filter{ID: 3}, 3)
	wantIDs(t, dir, Filter{Last: 2, Keep: func(r Line) bool { return r.ID%2 == 1 }}, 3, 5)

	failed, lost, run, valued := ordinary(7), ordinary(8), ordinary(9), ordinary(10)
	failed.State, lost.State, run.Run, valued.Params = Failed, Lost, 1, []string{"lr=1"}
	for _, r := range []Line{failed, lost, run, valued} {
		add(t, dir, r)
	}
	wantIDs(t, dir, Filter{Succeeded: new(false)}, 7, 8)
	wantIDs(t, dir, Filter{Succeeded: new(true), Last: 3}, 6, 9, 10)
	wantIDs(t, dir, Filter{Valued: true}, 9, 10)
}

func TestFindAndLastID(t *testing.T) {
	dir := newDir(t)
	if id := LastID(dir); id != 0 {
		t.Errorf("an empty history's last id is %d", id)
	}
	add(t, dir, Line{ID: 9}, Line{ID: 4, State: Lost}, Line{ID: 4, State: Succeeded}, Line{ID: 4, Run: 2, State: Failed})
	addRaw(t, dir, `{"version":1,"id":9223372036854775807,"run":0,"uid":0,"state":"lost"}`+"\n")
	for run, want := range []string{Succeeded, "", Failed} {
		if r, found := Find(dir, 4, int64(run)); r.State != want || found != (want != "") {
			t.Errorf("run %d is %q (found: %v), want %q", run, r.State, found, want)
		}
	}
	if id := LastID(dir); id != 9 {
		t.Errorf("the last id is %d, want 9", id)
	}
}

func TestDamageCostsOnlyItsOwnLine(t *testing.T) {
	whole := string(encode(nil, ordinary(50)))
	for name, damage := range map[string]string{
		"torn":          whole[:100],
		"zeros":         strings.Repeat("\x00", 4*maxLineBytes),
		"not an object": "[1]\nnull\n\n",
		"wrong type":    `{"version":1,"id":50,"command":7}` + "\n",
		"not a time":    `{"version":1,"id":50,"ended":"noon"}` + "\n",
		"not a number":  `{"version":1,"id":50,"share":"half"}` + "\n",
		"newer version": `{"version":12,"id":50,"run":0,"uid":0,"state":"failed"}` + "\n",
	} {
		t.Run(name, func(t *testing.T) {
			dir := newDir(t)
			add(t, dir, ordinary(1))
			addRaw(t, dir, damage)
			add(t, dir, ordinary(2))
			wantIDs(t, dir, Filter{}, 1, 2)
		})
	}
}

func TestLineRightBehindATornOneIsRead(t *testing.T) {
	dir := newDir(t)
	addRaw(t, dir, string(encode(nil, ordinary(1))[:100])+string(encode(nil, ordinary(2))))
	wantIDs(t, dir, Filter{ID: 2}, 2)
}

func TestUnknownFieldsAndOtherLayoutsAreRead(t *testing.T) {
	dir := newDir(t)
	addRaw(t, dir, `{"later": {"version":5}, "uid": 7, "id": 3, "version": 1}`+"\n")
	wantIDs(t, dir, Filter{ID: 3, UID: new(7)}, 3)
	wantIDs(t, dir, Filter{ID: 4})
}

func TestForeignThingIsSetAside(t *testing.T) {
	for name, plant := range map[string]func(target, path string) error{
		"symbolic link": os.Symlink,
		"hard link":     os.Link,
		"FIFO":          func(_, path string) error { return unix.Mkfifo(path, 0o666) },
		"directory":     func(_, path string) error { return os.Mkdir(path, 0o777) },
		"huge file": func(_, path string) error {
			return errors.Join(os.WriteFile(path, nil, 0o666), os.Truncate(path, foreignBytes+1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir, before := newDir(t), encode(nil, ordinary(50))
			target := dir.Path("target")
			must(t, os.WriteFile(target, before, 0o666))
			must(t, errors.Join(plant(target, dir.Path(currentName)), plant(target, dir.Path(archiveName(1)))))
			wantIDs(t, dir, Filter{})
			add(t, dir, ordinary(1))
			wantIDs(t, dir, Filter{}, 1)
			_, err := os.Lstat(dir.Path(currentName + ".bad"))
			must(t, err)
			if after, _ := os.ReadFile(target); !bytes.Equal(after, before) {
				t.Errorf("the link's target became %s", after)
			}
		})
	}
}

func TestUnwritableFileBecomesAnArchive(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can write any file")
	}
	dir := newDir(t)
	add(t, dir, ordinary(1))
	must(t, os.Chmod(dir.Path(currentName), 0o444))
	add(t, dir, ordinary(2))
	wantIDs(t, dir, Filter{}, 1, 2)
}

func TestRotationBoundsTheSizeAndKeepsTheNewest(t *testing.T) {
	dir, line := newDir(t), int64(len(encode(nil, ordinary(100))))
	for id := int64(100); id < 305; id++ {
		must(t, appendWithin(dir, ordinary(id), limits{fileBytes: 10*line - 5, keptBytes: 20*line - 10}))
	}
	got := ids(t, dir, Filter{})
	if len(got) != 25 || got[0] != 280 || !slices.IsSorted(got) {
		t.Errorf("kept %v, want 280 to 304", got)
	}
}

func TestLimitsHoldTheOrdinaryJobsThatArePromised(t *testing.T) {
	if jobs := keptBytes / len(encode(nil, ordinary(1_000_000))); jobs < 100_000 {
		t.Errorf("only %d fit", jobs)
	}
}

func TestRivalAppendersLoseNothingAcrossRotations(t *testing.T) {
	const writers, each = 8, 100
	dir := newDir(t)
	var group sync.WaitGroup
	for writer := range int64(writers) {
		group.Go(func() {
			for i := range int64(each) {
				if err := appendWithin(dir, ordinary(writer*each+i+1), limits{fileBytes: 40 << 10,
					keptBytes: keptBytes}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	got := ids(t, dir, Filter{})
	if count, distinct := len(got), len(slices.Compact(slices.Sorted(slices.Values(got)))); count != writers*each ||
		distinct != count {
		t.Errorf("%d records, %d distinct, want %d", count, distinct, writers*each)
	}
}

func TestLateRotatorLeavesTheNewFileAlone(t *testing.T) {
	dir := newDir(t)
	stale, _, err := openCurrent(dir)
	must(t, err)
	defer stale.Close()
	must(t, unix.Flock(int(stale.Fd()), unix.LOCK_EX))
	must(t, appendWithin(dir, ordinary(1), limits{fileBytes: 1, keptBytes: 1}))
	add(t, dir, ordinary(2))
	must(t, rotate(dir, stale, limits{fileBytes: 1, keptBytes: 1}))
	wantIDs(t, dir, Filter{}, 1, 2)
	if _, err := os.Stat(dir.Path(archiveName(2))); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("it rotated twice: %v", err)
	}
}

func TestRotationDuringAReadRepeatsNothing(t *testing.T) {
	dir := newDir(t)
	add(t, dir, ordinary(1))
	rotateOnce := sync.OnceFunc(func() { must(t, dir.Rename(currentName, archiveName(1))) })
	wantIDs(t, dir, Filter{Keep: func(Line) bool { rotateOnce(); return true }}, 1)
}

func FuzzReadSurvivesAnyFile(f *testing.F) {
	f.Add(string(encode(nil, full())))
	f.Add(`{"version":1,"id":5,"run":0,"uid":0,"ended":"`)
	dir := newDir(f)
	f.Fuzz(func(t *testing.T, contents string) {
		must(t, dir.Remove(currentName))
		addRaw(t, dir, contents)
		add(t, dir, ordinary(77))
		got := ids(t, dir, Filter{Since: epoch()})
		if len(got) == 0 || got[len(got)-1] != 77 || LastID(dir) < 77 {
			t.Errorf("the record after the damage is lost: %v", got)
		}
	})
}

func BenchmarkHundredThousandJobs(b *testing.B) {
	dir := newDir(b)
	for id := range int64(100_000) {
		add(b, dir, ordinary(id+1))
	}
	bench := func(name string, work func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				work()
			}
		})
	}
	bench("last 20", func() { ids(b, dir, Filter{Last: 20}) })
	bench("all", func() { ids(b, dir, Filter{}) })
	bench("find oldest", func() { Find(dir, 1, 0) })
	bench("last id", func() { LastID(dir) })
	bench("append", func() { add(b, dir, ordinary(1)) })
}

func TestFilterByNameReadsNamesThatAreEscaped(t *testing.T) {
	dir := newDir(t)
	for i, name := range []string{"", "lr=1", `say "lr"`, "lr=2"} {
		record := ordinary(int64(i + 1))
		record.Name = name
		add(t, dir, record)
	}
	for name, id := range map[string]int64{"": 1, "lr=1": 2, `say "lr"`: 3} {
		wantIDs(t, dir, Filter{Name: func(other []byte) bool { return string(other) == name }}, id)
	}
}

func TestCursorReadsOnlyWhatIsNew(t *testing.T) {
	dir := newDir(t)
	var cursor Cursor
	for _, added := range [][]Line{{ordinary(1), ordinary(2)}, nil, {ordinary(3)}} {
		add(t, dir, added...)
		records, err := cursor.Read(dir, Filter{})
		must(t, err)
		if !slices.EqualFunc(records, added, func(a, b Line) bool { return a.ID == b.ID }) {
			t.Errorf("it read %v, want %v", records, added)
		}
	}
}
