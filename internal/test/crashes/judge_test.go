package crashes

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
)

// A journal is what the tasks have done, by the key of their job or run.
type journal map[state.Key][]attempt

type attempt struct {
	resumed bool
	code    int // -1 if it did not get to its end
}

func (t *trial) readJournal() journal {
	text, _ := os.ReadFile(t.bed.Path("journal")) // there is none before the first start
	j := journal{}
	for line := range strings.Lines(string(text)) {
		var id, run int64
		var event string
		var number int
		if _, err := fmt.Sscan(line, &id, &run, &event, &number); err != nil {
			t.Fatalf("the journal has %q: %v", line, err)
		}
		key := state.NewKey(id, run)
		if event == "start" {
			j[key] = append(j[key], attempt{resumed: number != 0, code: -1})
		} else {
			j[key][len(j[key])-1].code = number
		}
	}
	return j
}

type verdict struct {
	ID, Run  int64
	State    string
	ExitCode int `json:"exit_code"`
	Attempts int
}

func (v verdict) key() state.Key { return state.NewKey(v.ID, v.Run) }

// readVerdicts goes by the file, since gpurun would fill a gap from a record, and hide a line too many.
func (t *trial) readVerdicts() map[state.Key]verdict {
	text, _ := os.ReadFile(t.bed.Path("pool/history.jsonl")) // then every verdict is missing
	verdicts := map[state.Key]verdict{}
	for line := range strings.Lines(string(text)) {
		var v verdict
		if json.Unmarshal([]byte(line), &v) != nil {
			continue // a full disk has torn it
		}
		switch earlier := verdicts[v.key()].State; {
		case earlier == "" || earlier == history.Lost: // which is only provisional
			verdicts[v.key()] = v
		case v.State != history.Lost:
			t.Errorf("job %s has two verdicts: %s, and then %s", v.key(), earlier, v.State)
		}
	}
	return verdicts
}

func (t *trial) judge() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checkNothingIsLeft()
	verdicts, done := t.readVerdicts(), t.readJournal()
	for run := range t.codes {
		key := state.NewKey(1, run)
		if wrong := t.judgeRun(run, verdicts[key], done[key]); wrong != "" {
			t.Errorf("job %s %s: its verdict is %+v, and its attempts were %+v", key, wrong, verdicts[key], done[key])
		}
	}
	if sweep := verdicts["1"]; len(t.codes) > 1 && sweep.State != history.Failed {
		t.Errorf("a run of the sweep has failed, and its verdict is %+v", sweep)
	}
	for i, followed := range t.after {
		key := state.NewKey(int64(2+i), 0)
		if wrong := t.judgeDependant(state.Key(followed), verdicts, verdicts[key], len(done[key])); wrong != "" {
			t.Errorf("job %s, which follows job %s, %s: its verdict is %+v", key, followed, wrong, verdicts[key])
		}
	}
	switch {
	case t.struck:
		t.totals.add("kills of " + t.crash.victim)
	case t.crash != crash{}:
		t.totals.add("trials in which the write did not come, or there was no supervisor")
	}
}

// judgeRun says what is wrong with a plain job or a run, if anything.
func (t *trial) judgeRun(run int64, v verdict, attempts []attempt) string {
	due, unknowable := len(t.codes[run]), t.unknowable[run]
	most := due
	if unknowable && run > 0 {
		most++ // --restore starts a run over
	}
	switch {
	case len(attempts) > most:
		return "ran more often than it may"
	case len(attempts) > 1 && slices.ContainsFunc(attempts[1:], func(a attempt) bool { return !a.resumed }):
		return "was not told that it had run before"
	case v.State == "":
		return "has no verdict"
	case v.State == history.Lost && (!unknowable || t.cancelTaken):
		return "is lost, though somebody could have known better"
	case v.State == history.Lost:
		t.totals.add("jobs lost, where nobody could have known")
		return ""
	case t.cancelled && (v.State != history.Cancelled || len(attempts) != 1):
		return "was cancelled in its first attempt"
	case t.cancelled && attempts[0].code != exitOnStop && t.crash.write.says == "stopping" && t.crash.after:
		t.totals.add("stop signals lost, where nobody could have known") // a second one would be worse
		return ""
	case t.cancelled && attempts[0].code != exitOnStop:
		return "was killed, with no stop signal"
	case t.cancelled:
		return ""
	case len(attempts) == 0 || len(attempts) < due && !unknowable:
		return "ran too seldom"
	case v.Attempts != len(attempts) && !unknowable:
		return "has its attempts miscounted"
	}
	if len(attempts) > due {
		t.totals.add("runs of a sweep started over, where nobody could have known")
	}
	code, want := attempts[len(attempts)-1].code, history.Failed
	if code == 0 {
		want = history.Succeeded
	}
	if v.State != want || v.ExitCode != code {
		return "has a false verdict"
	}
	return ""
}

func (t *trial) judgeDependant(followed state.Key, verdicts map[state.Key]verdict, v verdict, starts int) string {
	due := verdicts[followed].State == history.Succeeded
	_, run := followed.Split()
	wasCutOff := len(t.beforeHelp[followed]) == 0 || t.unknowable[run]
	switch {
	case starts > 1 || starts == 1 && !due:
		return "ran more often than it may"
	case starts == 1 && v.State != history.Succeeded || starts == 0 && v.State != history.Cancelled:
		return "has a false verdict"
	case starts == 0 && due && !wasCutOff:
		return "did not run"
	case starts == 0 && due:
		t.totals.add("dependants cancelled, of a job that succeeded only after --restore")
	}
	return ""
}

func (t *trial) checkNothingIsLeft() {
	var status struct {
		GPUs []struct{ State string }
		Jobs []json.RawMessage
	}
	if err := json.Unmarshal([]byte(t.must("--status", "--json")), &status); err != nil {
		t.Fatal(err)
	}
	if len(status.Jobs) > 0 || len(status.GPUs) != 1 || status.GPUs[0].State != "free" {
		t.Errorf("something is still queued or held: %s", status)
	}
	files, _ := os.ReadDir(t.bed.Path("pool")) // the history is in it
	for _, file := range files {
		if name := file.Name(); strings.HasPrefix(name, "1.") || strings.HasSuffix(name, ".record") {
			t.Errorf("%s is left over", name)
		}
	}
}
