package history

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"gpurun/internal/sys/shareddir"
)

func indexOf(t *testing.T, files map[string]string, ids ...int64) *Index {
	t.Helper()
	dir, err := shareddir.Open(t.TempDir() + "/pool")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dir.Close() })
	for name, text := range files {
		if err := os.WriteFile(dir.Path(name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	x, err := NewIndex(dir, ids)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(x.Close)
	return x
}

func text(lines ...Line) string {
	var all []byte
	for _, r := range lines {
		all = encode(all, r)
	}
	return string(all)
}

func TestAnIndexFindsEachLineAgainAcrossChunksAndFiles(t *testing.T) {
	var runs []Line
	for run := range int64(3000) {
		runs = append(runs, Line{ID: 7, Run: run + 1, State: Failed, Name: strings.Repeat("x", int(run%200))})
	}
	again := Line{ID: 7, Run: 5, State: Succeeded, Name: "again"}
	x := indexOf(t, map[string]string{
		archiveName(1): text(runs[:1500]...),
		currentName:    text(runs[1500:]...) + text(again, Line{ID: 8, State: Failed}, Line{ID: 7, Runs: 3000, State: Failed}),
	}, 7)
	runs[4] = again
	briefs := x.Runs(7)
	if len(briefs) != len(runs) || x.Find(8, 0) != nil || x.Find(7, 0) == nil {
		t.Fatalf("got %d runs", len(briefs))
	}
	for i, want := range runs {
		if got := x.Line(&briefs[i]); got.Run != want.Run || got.Name != want.Name || briefs[i].State != want.State {
			t.Fatalf("run %d: got %+v", want.Run, got)
		}
	}
}

func TestAnIndexHasTheLinesThatAreKnownBesideThoseThatItFinds(t *testing.T) {
	dir := newDir(t)
	add(t, dir, ordinary(2))
	x, err := NewIndex(dir, []int64{2}, ordinary(3), ordinary(1))
	must(t, err)
	defer x.Close()
	for id := int64(1); id <= 3; id++ {
		if brief := x.Find(id, 0); brief == nil || !x.Line(brief).SameJob(ordinary(id)) {
			t.Errorf("job %d: got %+v", id, brief)
		}
	}
}

func TestAnIndexAgreesWithRead(t *testing.T) {
	torn := text(Line{ID: 1, Run: 2, State: Succeeded, Name: "torn"})
	x := indexOf(t, map[string]string{currentName: text(
		Line{ID: 1, Run: 1, State: Succeeded, Submitted: epoch()}, Line{ID: 1, Run: 1, State: Lost, Submitted: epoch()},
	) + torn[:len(torn)-4] + "\n" + torn[:len(torn)-4] + text(Line{ID: 1, Run: 3, State: TimedOut}) +
		`{"state":"failed", "run":4, "id":1, "version":1, "command":["x","--token","s3cret"]}` + "\n"}, 1)
	var got []string
	for _, b := range x.Runs(1) {
		got = append(got, fmt.Sprint(b.Run, " ", b.State, x.Line(&b).Command))
	}
	if want := "[1 succeeded[] 3 timed_out[] 4 failed[x --token ***]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v", got)
	}
}

func TestTheCodeMarkChangesWithTheCodeAlone(t *testing.T) {
	const start = `{"version":1,"id":1,"run":1,"uid":0,"name":"\"commit\":\"%d\""`
	marks := map[uint64]string{}
	for _, code := range []string{
		``, `,"commit":"a"`, `,"commit":"b"`, `,"commit":"a","dirty":true`, `,"commit":"a","dirty":false`,
		`,"commit":"a","dirty":true,"edits":"1"`, `,"commit":"a","dirty":true,"edits":"2"`,
		`,"commit":"a","dirty":true,"edits":"2","changed":["x"]`,
		`,"commit":"a","dirty":true,"changed":["x"]`, `,"commit":"a","dirty":true,"changed":["x","y"]`, `,"changed":["x"]`,
	} {
		mark := codeMark(fmt.Appendf(nil, start+`%s,"cpus":1}`, 1, code))
		if other := codeMark(fmt.Appendf(nil, start+`%s,"cpus":2}`, 2, code)); other != mark {
			t.Errorf("%s has two marks", code)
		}
		if before, taken := marks[mark]; taken {
			t.Errorf("%s has the mark of %s", code, before)
		}
		marks[mark] = code
	}
}

func TestWordlessLinesHoldNoSecret(t *testing.T) {
	line := `{"version":1,"id":1,"run":1,"uid":5,"state":"failed","name":"s3cret","command":["x","--token","s3cret"],` +
		`"dir":"/s3cret","reason":"s3cret","params":["k=s3cret"],"changed":["s3cret"],"ran_ns":9}`
	if r, ok := decodeWordless([]byte(line)); !ok || r.Ran != 9 || strings.Contains(fmt.Sprint(r), "s3cret") {
		t.Errorf("got %+v", r)
	}
}
