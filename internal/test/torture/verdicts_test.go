package torture

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"gpurun/internal/data/history"
)

// readVerdicts goes by the files, since gpurun would hide a line too many.
func (m *machine) readVerdicts() (verdicts []history.Line) {
	type identity struct{ id, run, submitted int64 }
	places := map[identity]int{}
	paths, _ := filepath.Glob(m.bed.Path("pool/history*.jsonl")) // the pattern is sound
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			m.t.Fatal(err)
		}
		for lines := bufio.NewScanner(file); lines.Scan(); {
			var v history.Line
			if json.Unmarshal(lines.Bytes(), &v) != nil {
				continue // a full disk has torn it
			}
			key := identity{v.ID, v.Run, v.Submitted.UnixMilli()}
			switch at, seen := places[key]; {
			case !seen:
				places[key], verdicts = len(verdicts), append(verdicts, v)
			case verdicts[at].State == history.Lost: // which is only provisional
				verdicts[at] = v
			case v.State != history.Lost:
				m.t.Errorf("job %d, run %d, has two verdicts:\n%s\n%s", v.ID, v.Run, show(verdicts[at]), show(v))
			}
		}
		file.Close()
	}
	return verdicts
}

func show(v history.Line) string {
	code := "none"
	if v.ExitCode != nil {
		code = strconv.Itoa(*v.ExitCode)
	}
	return fmt.Sprintf("%d.%d %s: %s, exit code %s, %d attempts (%s)", v.ID, v.Run, v.Name, v.State, code, v.Attempts, v.Reason)
}

// wholeSweep is the run of a sweep's own verdict.
const wholeSweep = -1

// checkHistory holds each verdict against the journal, and sees that none is missing.
func (m *machine) checkHistory(journal map[work]tally) {
	states := map[work]string{}
	var sweeps []work
	for _, v := range m.readVerdicts() {
		var number int
		isBorrower := len(v.Command) > 1 && v.Command[1] == string(borrowing)
		if _, err := fmt.Sscanf(v.Name, "j%d", &number); err != nil || isBorrower {
			continue
		}
		j, run := m.jobs[number], 0
		if j.runs > 1 {
			run = int(v.Run) - 1
		}
		w := m.workOf(number, run, v.ID)
		// On a full disk a submission that is refused may not get to say so, and others find it lost.
		wasRefused := strings.Contains(v.Reason, "no space") || v.State == history.Lost && v.ID < j.id.Load()
		if v.Started.IsZero() && (j.refused.Load() && wasRefused || j.unconfirmed() && v.State == history.Lost) {
			continue
		}
		states[w] = v.State
		m.count("verdicts")
		m.count("verdicts: " + v.State)
		if v.State == history.Lost && j.detached {
			m.count("verdicts: lost, and detached")
		}
		if run == wholeSweep {
			sweeps = append(sweeps, w)
		} else if wrong := j.judgeVerdict(v, journal[w], w.rerun); wrong != "" {
			m.t.Errorf("%v: %s: %s, after %+v", j, wrong, show(v), journal[w])
		}
	}
	for _, w := range sweeps {
		m.checkSweep(w, states, journal)
	}
	if m.historyIsWhole() {
		m.checkNoneIsMissing(states, journal)
	}
}

func (m *machine) historyIsWhole() bool {
	archives, _ := filepath.Glob(m.bed.Path("pool/history.*.jsonl")) // the pattern is sound
	return len(archives) < 2                                         // the first goes when a third comes
}

func (m *machine) checkNoneIsMissing(states map[work]string, journal map[work]tally) {
	for w, n := range journal {
		if states[w] == "" {
			m.t.Errorf("%v: %+v has run, and has no verdict: %+v", m.jobs[w.job], w, n)
		}
	}
	for number, j := range m.jobs {
		own := work{job: number}
		if j.runs > 1 {
			own.run = wholeSweep
		}
		if states[own] == "" && (j.id.Load() != 0 || j.spared()) {
			m.t.Errorf("%v was queued, and has no verdict", j)
		}
	}
}

// judgeVerdict says what is wrong with the verdict of a plain job or a run, if anything.
func (j *job) judgeVerdict(v history.Line, n tally, isRerun bool) string {
	const killed, terminated = 137, 143
	code := -1
	if v.ExitCode != nil {
		code = *v.ExitCode
	}
	// What becomes of a child counts only if the command has exited first.
	exited := n.lastFinished || n.lastLeft && !j.spared()
	switch v.State {
	case history.Succeeded:
		if code != 0 || j.code != 0 || !exited {
			return "it has not succeeded"
		}
	case history.Failed:
		byItself := code == j.code && code != 0 && exited
		bySignal := (code == killed || code == terminated) && j.taskHits.Load() > 0
		if !byItself && !bySignal {
			return "it has not failed so"
		}
	case history.Cancelled:
		byItsOwner := j.cancelled.Load() && !isRerun
		runAlone := j.runs > 1 && j.hits.Load() > j.kills.Load() && v.Reason == "by a signal"
		if !byItsOwner && !runAlone && (j.detached || !j.hit()) {
			return "nobody has cancelled it"
		}
	case history.Lost:
		superseded := j.meddling == race && j.hit() && !isRerun
		if !j.mayBeLost() && !superseded {
			return "somebody could have known better"
		}
	default:
		return "nothing of the kind has happened"
	}
	if j.unharmed() && !j.preemptible && v.Attempts != n.attempts() {
		return "its attempts are miscounted"
	}
	return ""
}

// checkSweep holds a sweep's verdict against those of its runs.
func (m *machine) checkSweep(sweep work, states map[work]string, journal map[work]tally) {
	j, succeeded := m.jobs[sweep.job], 0
	for run := range j.runs {
		before := sweep.rerun && states[work{sweep.job, run, false}] == history.Succeeded
		if before || states[work{sweep.job, run, sweep.rerun}] == history.Succeeded {
			succeeded++
		}
		if before && journal[work{sweep.job, run, true}].attempts() > 0 {
			m.t.Errorf("%v: its rerun has repeated run %d, which had succeeded", j, run)
		}
	}
	if !m.historyIsWhole() {
		return
	}
	all, state := succeeded == j.runs, states[sweep]
	if state == history.Succeeded && !all || state == history.Failed && all || j.unharmed() && state != history.Succeeded {
		m.t.Errorf("%v: %+v is %s, and %d of its runs have succeeded", j, sweep, state, succeeded)
	}
}
