package cli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/job/sweep"
	"gpurun/internal/text/display"
	"gpurun/status"
)

// A row is a job or a run, ended or not.
type row struct {
	history.Line
	live *status.Job // nil if it has ended
}

// results is what is known of the named jobs that have one id.
type results struct {
	id       int64
	whole    *row  // the job or the sweep itself, if that was named
	runs     []row // in order
	unlisted map[string]int
}

// asRecord lets a live job be listed among ended ones.
func asRecord(j status.Job) history.Line {
	uid := state.Unknown // the status has only names
	if j.User == display.User(os.Geteuid()) {
		uid = os.Geteuid()
	}
	r := history.Line{
		UID: uid, User: j.User, State: j.State, Name: j.Name, Command: j.Command, Dir: j.Dir, Num: j.Num, GPUs: j.Devices, Submitted: j.Submitted,
		Reason: display.OrZero(j.Reason), Commit: display.OrZero(j.Commit), CPUs: display.OrZero(j.CPUs), RAMMiB: display.OrZero(j.RAMMiB), Started: display.OrZero(j.Started),
		ID: j.ID, Run: display.OrZero(j.Run), Reservation: j.ReservedUntil != nil || j.ReservedFrom != nil,
	}
	if j.Started != nil {
		r.Ran = time.Since(*j.Started)
	}
	for _, name := range slices.Sorted(maps.Keys(j.Params)) {
		r.Params = append(r.Params, name+"="+j.Params[name])
	}
	return r
}

// showJobs is --status and --history for named jobs. A sweep stands for all its runs.
func (c *call) showJobs(r status.Report, words []string, keep func(history.Line) bool) error {
	matches, err := c.find(words)
	if err != nil {
		return err
	}
	keys := keysOf(matches)
	rows, err := c.rowsOf(r, keys)
	if err != nil {
		return err
	}
	named := map[int64][]state.Key{}
	for _, key := range keys {
		id, _ := key.Split()
		named[id] = append(named[id], key)
	}
	var all []results
	for _, id := range slices.Sorted(maps.Keys(named)) {
		res, err := c.resultsOf(id, named[id], rows[id])
		if err != nil {
			return err
		}
		all = append(all, res)
	}
	switch {
	case c.json:
		return c.printResults(r, all, keep)
	case c.csv:
		var records []history.Line
		for _, res := range all {
			if res.whole != nil && !res.isSweep() {
				res.runs = []row{*res.whole}
			}
			records = append(records, recordsOf(c.picked(res.runs, keep))...)
		}
		return c.printCSV(slices.Values(records))
	}
	return c.print(cmp.Or(c.renderResults(all, keep), "There are no such jobs.\n"))
}

// rowsOf has all that is live or recorded under the ids of these keys, by id and run.
func (c *call) rowsOf(r status.Report, keys []state.Key) (map[int64]map[int64]row, error) {
	rows := map[int64]map[int64]row{}
	filter := history.Filter{Keep: func(r history.Line) bool { return rows[r.ID] != nil }}
	for _, key := range keys {
		filter.ID, _ = key.Split()
		rows[filter.ID] = map[int64]row{}
	}
	if len(rows) > 1 {
		filter.ID = 0
	}
	records, err := c.readHistory(filter)
	for _, record := range records {
		rows[record.ID][record.Run] = row{Line: c.jobs.Reveal(record)}
	}
	for i, j := range r.Jobs {
		if rows[j.ID] != nil {
			rows[j.ID][display.OrZero(j.Run)] = row{asRecord(j), &r.Jobs[i]}
		}
	}
	return rows, err
}

func (c *call) resultsOf(id int64, keys []state.Key, rows map[int64]row) (results, error) {
	res, own := results{id: id}, rows[0]
	c.addUnstarted(id, rows)
	if slices.Contains(keys, state.NewKey(id, 0)) {
		keys, res.whole = []state.Key{state.NewKey(id, 0)}, &own
	}
	for _, key := range keys {
		_, run := key.Split()
		if _, known := rows[run]; known {
			continue
		} else if j, _ := c.jobs.Live(key); j.ToCome {
			return res, fmt.Errorf("run %s has not started; see gpurun --status %s", key, key.Sweep())
		}
		_, err := c.outcome(key, nil)
		return res, err
	}
	for _, run := range slices.Sorted(maps.Keys(rows)) {
		if run > 0 && (res.whole != nil || slices.Contains(keys, state.NewKey(id, run))) {
			res.runs = append(res.runs, rows[run])
		}
	}
	switch missing := int(own.Runs) - len(res.runs); {
	case res.whole == nil:
	case own.live != nil && own.live.Sweep != nil:
		missing = int(own.live.Sweep.Total) - len(res.runs)
		waiting := min(missing, int(own.live.Sweep.Waiting))
		res.unlisted = map[string]int{history.Waiting: waiting, "not in the history": missing - waiting}
	case own.State == history.Cancelled:
		res.unlisted = map[string]int{history.Cancelled: missing}
	default:
		res.unlisted = map[string]int{"not in the history": missing}
	}
	return res, nil
}

// addUnstarted adds to a sweep's rows what only its owner's spec knows: the runs
// that have not started, and the values of those that were recorded without.
func (c *call) addUnstarted(id int64, rows map[int64]row) {
	own := rows[0]
	if own.ID == 0 || own.UID != os.Geteuid() {
		return
	}
	var plan *sweep.Plan
	spec, err := c.jobs.Store.Spec(id)
	if err == nil {
		plan, _ = spec.Plan() // then they are only counted
	}
	if plan == nil {
		return
	}
	for _, run := range spec.RunList(int64(plan.Len())) {
		r, known := rows[run]
		listing, _ := c.jobs.Live(state.NewKey(id, run))
		waits := own.live != nil && r.live == nil && listing.ToCome
		if waits || !known && own.State == history.Cancelled {
			info := spec.Run(plan, run).Info()
			r = row{Line: history.Line{
				ID: id, Run: run, UID: own.UID, User: own.User, Name: info.Name, Command: info.Command, Dir: own.Dir, Num: own.Num, Commit: own.Commit,
				Priority: own.Priority, CPUs: own.CPUs, RAMMiB: own.RAMMiB, Submitted: own.Submitted,
				Params: info.Params, State: history.Cancelled, Reason: "with its sweep, before it started", Ended: own.Ended,
			}}
			if waits {
				j := *own.live
				j.Run, j.Name, j.Command, j.Params = &run, info.Name, info.Command, history.Values(info.Params)
				j.State, j.Sweep, j.Place, j.ExpectedStart, j.Log, j.LastOutput = history.Waiting, nil, nil, nil, nil, nil
				r.State, r.Reason, r.live = history.Waiting, "", &j
			}
		} else if known {
			r.Params = spec.RunParams(plan, run)
		} else {
			continue
		}
		rows[run] = r
	}
}

func (res results) isSweep() bool {
	return res.whole != nil && (len(res.runs) > 0 || res.whole.Runs > 0 || res.whole.live != nil && res.whole.live.Sweep != nil)
}

// picked is the rows that the options ask for.
func (c *call) picked(rows []row, keep func(history.Line) bool) []row {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !keep(r.Line) })
	if last := display.OrZero(c.last); last > 0 {
		return rows[max(len(rows)-last, 0):]
	}
	return rows
}

func recordsOf(rows []row) []history.Line {
	records := make([]history.Line, len(rows))
	for i, r := range rows {
		records[i] = r.Line
	}
	return records
}

func (c *call) printResults(r status.Report, all []results, keep func(history.Line) bool) error {
	jobs, failures := []any{}, []history.Failure{}
	for _, res := range all {
		failures = append(failures, history.Failures(recordsOf(res.runs), c.output)...)
		rows := c.picked(res.runs, keep)
		// A sweep comes before its runs in the status. In the history it is asked for its runs alone.
		if res.whole != nil && keep(res.whole.Line) && (!res.isSweep() || c.acts("status")) {
			rows = slices.Insert(rows, 0, *res.whole)
		}
		for _, r := range rows {
			if r.live != nil {
				jobs = append(jobs, r.live)
			} else {
				jobs = append(jobs, history.OwnJSON(r.Line, c.output(r.Line)))
			}
		}
	}
	document := map[string]any{"version": status.Version, "jobs": jobs, "failures": failures}
	if c.acts("status") {
		document["gpus"], document["warnings"], document["pausable"] = append([]status.GPU{}, r.GPUs...), append([]string{}, r.Warnings...), []any{}
	}
	return c.printJSON(document)
}

func (c *call) renderResults(all []results, keep func(history.Line) bool) string {
	var parts []string
	var singles []history.Line
	s, inFull := screen(), c.acts("status")
	single := func(r row) {
		if !keep(r.Line) {
			return
		}
		if r.live != nil && inFull {
			parts = append(parts, s.RenderJob(*r.live))
		} else {
			singles = append(singles, r.Line)
		}
	}
	for _, res := range all {
		switch view := c.view(s.Width); {
		case res.isSweep() || len(res.runs) > 1:
			if res.whole != nil && inFull {
				if !keep(res.whole.Line) {
					continue
				}
				parts = append(parts, c.heading(*res.whole))
			}
			parts = append(parts, view.Runs(recordsOf(c.picked(res.runs, keep))), view.Summary(res.id, recordsOf(res.runs), res.unlisted))
		case res.whole != nil:
			single(*res.whole)
		default:
			single(res.runs[0])
		}
	}
	parts = append(parts, c.view(s.Width).Jobs(singles))
	for _, r := range singles {
		if inFull && (len(singles) == 1 || r.Reason != "") {
			parts = append(parts, c.heading(row{Line: r}))
		}
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n")
}

// heading is what --status says of a job itself. Nothing is cut, so that its command can be copied.
func (c *call) heading(r row) string {
	if r.live != nil {
		return screen().RenderJob(*r.live)
	}
	text := fmt.Sprintf("job %s %s: %s", state.NewKey(r.ID, r.Run), cmp.Or(job.Failure(r.Line), "succeeded"), display.Text(r.Reason))
	text = strings.TrimSuffix(text, ": ") + "\n"
	facts := [][2]string{{"command", display.Command(r.Command)}, {"directory", r.Dir}, {"commit", r.Commit}}
	if !r.Fails() { // or the table has it
		facts = append(facts, [2]string{"output", c.output(r.Line).Line})
	}
	for _, fact := range facts {
		if fact[1] != "" {
			text += fmt.Sprintf("%-10s  %s\n", fact[0], display.Text(fact[1]))
		}
	}
	return text
}
