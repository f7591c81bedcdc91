package torture

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A tally is what the journal has of one job, or of one run of a sweep.
type tally struct {
	started, resumed, finished int
	lastStart                  int64 // in ticks
}

func (m *machine) readJournal() [][]tally {
	journal, err := os.Open(m.bed.Path(journalName))
	if err != nil {
		m.t.Fatal(err)
	}
	defer journal.Close()
	tallies := make([][]tally, len(m.jobs))
	for number, j := range m.jobs {
		tallies[number] = make([]tally, j.runs)
	}
	for lines := bufio.NewScanner(journal); lines.Scan(); {
		var event string
		var number, run int
		var start int64
		if _, err := fmt.Sscan(lines.Text(), &event, &number, &run, &start); err != nil {
			m.t.Fatalf("the journal has %q: %v", lines.Text(), err)
		}
		switch n := &tallies[number][run]; event {
		case finished:
			n.finished++
		case resumed:
			n.resumed, n.lastStart = n.resumed+1, max(n.lastStart, start)
		default:
			n.started, n.lastStart = n.started+1, max(n.lastStart, start)
		}
	}
	return tallies
}

// checkJournal returns how many jobs were spared.
func (m *machine) checkJournal() (spared int) {
	for number, runs := range m.readJournal() {
		j := m.jobs[number]
		if j.spared() {
			spared += j.runs
		}
		for run, n := range runs {
			if wrong := j.judge(n); wrong != "" {
				m.t.Errorf("%v: run %d %s: %+v, over at %d", j, run, wrong, n, j.over.Load())
			}
		}
	}
	return spared
}

// judge says what is wrong with how often the job ran, if anything.
func (j *job) judge(n tally) string {
	lives := 1
	if j.runs > 1 && j.detached {
		lives += int(j.hits.Load()) // --restore starts a run over if it was cut off
	}
	due := 1
	if j.code != 0 {
		due += j.retry
	}
	switch attempts, over := n.started+n.resumed, j.over.Load(); {
	case over != 0 && n.lastStart > over:
		return "started after it was cancelled or had ended"
	case n.started > lives:
		return "was not told that it had run before"
	case j.preemptible:
		// A pre-emption can come before the first line, or after the last.
		if j.spared() && n.finished < due {
			return "did not finish"
		}
	case attempts > lives*(1+j.retry) || n.finished > attempts:
		return "ran more often than it may"
	case j.spared() && (attempts != due || n.finished != due):
		return fmt.Sprintf("did not run exactly %d times", due)
	}
	return ""
}

// checkHistory looks at as much as the history has kept.
func (m *machine) checkHistory() {
	seen := map[string]string{}
	for _, record := range m.report("--history", "--last", "20000").Jobs {
		number, err := strconv.Atoi(strings.TrimPrefix(record.Name, "j"))
		if err != nil {
			continue
		}
		j, key, want := m.jobs[number], fmt.Sprintf("%s run %s", record.ID, record.Run), "succeeded"
		if j.code != 0 {
			want = "failed"
		}
		switch earlier := seen[key]; {
		case earlier == "succeeded" && record.State == "succeeded":
			m.t.Errorf("%v: job %s has succeeded twice", j, key)
		case j.spared() && !j.bereft.Load() && (earlier != "" || record.State != want):
			m.t.Errorf("%v was spared, and the history has job %s as %s (and before as %q)", j, key, record.State, earlier)
		}
		if seen[key] != "succeeded" {
			seen[key] = record.State
		}
	}
	if len(seen) == 0 {
		m.t.Error("the history has none of the jobs")
	}
}
