package torture

import (
	"bufio"
	"fmt"
	"os"
)

// A work is a job, or one run of a sweep, or the same in its rerun.
type work struct {
	job, run int
	rerun    bool
}

func (m *machine) workOf(number, run int, id int64) work {
	own := m.jobs[number].id.Load()
	return work{number, run, m.jobs[number].meddling == race && own != 0 && id != own}
}

// A tally is what the journal has of a work.
type tally struct {
	started, resumed, finished int
	lastStart                  int64  // in ticks
	lastLeft, lastFinished     bool   // what its last attempt has done
	repeated                   bool   // it started again after it had finished
	trail                      string // each line, for the reader of a failure
}

func (n tally) attempts() int { return n.started + n.resumed }

func (m *machine) readJournal() map[work]tally {
	journal, err := os.Open(m.bed.Path(journalName))
	if err != nil {
		m.t.Fatal(err)
	}
	defer journal.Close()
	tallies := map[work]tally{}
	for lines := bufio.NewScanner(journal); lines.Scan(); {
		var event string
		var number, run int
		var start, id int64
		if _, err := fmt.Sscan(lines.Text(), &event, &number, &run, &start, &id); err != nil {
			m.t.Fatalf("the journal has %q: %v", lines.Text(), err)
		}
		w := m.workOf(number, run, id)
		n := tallies[w]
		n.note(event, start)
		n.trail += fmt.Sprintf("[job %d %s, tick %d]", id, event, start)
		tallies[w] = n
	}
	return tallies
}

func (n *tally) note(event string, start int64) {
	switch event {
	case finished:
		n.finished++
		n.lastFinished = true
		return
	case left:
		n.lastLeft = true
		return
	case resumed:
		n.resumed++
	default:
		n.started++
	}
	n.lastStart, n.repeated = max(n.lastStart, start), n.finished > 0
	n.lastLeft, n.lastFinished = false, false
}

// checkJournal returns how many jobs were spared.
func (m *machine) checkJournal(journal map[work]tally) (spared int) {
	for number, j := range m.jobs {
		switch {
		case j.spared():
			spared += j.runs
		case j.unharmed():
			m.add("detached jobs that ran exactly as often as they should, after one kill", j.runs)
		}
		for run := range j.runs {
			n, again := journal[work{number, run, false}], journal[work{number, run, true}]
			if wrong := j.judge(n); wrong != "" {
				m.t.Errorf("%v: run %d %s: %+v, over at %d", j, run, wrong, n, j.over.Load())
			}
			if wrong := j.judgeLimit(again); wrong != "" {
				m.t.Errorf("%v: run %d of its rerun %s: %+v", j, run, wrong, again)
			}
			if again.attempts() > 0 && n.lastStart > again.lastStart {
				m.t.Errorf("%v: run %d started after its rerun had: %+v, and %+v", j, run, n, again)
			}
		}
	}
	return spared
}

// judge says what is wrong with how often the job ran, if anything.
func (j *job) judge(n tally) string {
	due := 1
	if j.code != 0 {
		due += j.retry
	}
	switch over := j.over.Load(); {
	case over != 0 && n.lastStart > over:
		return "started after it was cancelled or had ended"
	case j.unharmed() && n.finished < due:
		return "did not finish"
	case j.unharmed() && !j.preemptible && (n.attempts() != due || n.finished != due):
		return fmt.Sprintf("did not run exactly %d times", due)
	}
	return j.judgeLimit(n)
}

// judgeLimit holds whatever has been done to the job.
func (j *job) judgeLimit(n tally) string {
	lives := 1
	if j.runs > 1 && j.detached {
		lives += int(j.hits.Load()) // --restore starts a run over if it was cut off
	}
	switch {
	case n.started > 1:
		return "was not told that it had run before"
	case j.preemptible: // a pre-emption can come before the first line, or after the last
	case n.attempts() > lives*(1+j.retry) || n.finished > n.attempts():
		return "ran more often than it may"
	case n.repeated && j.code == 0 && !j.mayBeLost():
		return "ran again after it had succeeded"
	}
	return ""
}

// mayBeLost is false where somebody must have seen how the task ended.
func (j *job) mayBeLost() bool {
	if j.detached {
		return j.hits.Load() > 1 || j.hits.Load() > j.kills.Load() || j.hit() && j.bereft.Load()
	}
	return j.hit()
}
