package cli

import (
	"cmp"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"gpurun/internal/backend"
	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/text/display"
	"gpurun/status"
)

// A showing is one --status or --history of named jobs. A sweep stands for all its runs.
type showing struct {
	*call
	*sheet
	keep    func(history.Line) bool
	all     []results
	sorted  []row // with --sort, the rows of all
	ranking *ranking
}

// spareMemory has garbage collected seldom, but before it doubles what 100,000 jobs take. The limit is a soft one.
func spareMemory() {
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(36 << 20)
}

func (c *call) showJobs(r status.Report, words []string, keep func(history.Line) bool) error {
	spareMemory()
	matches, err := c.find(words)
	if err != nil {
		return err
	}
	keys := keysOf(matches)
	// --status is about what is going on, and so keeps to the latest sweep of a name.
	experiments := c.jobs.Experiments(matches)
	for _, e := range experiments {
		for _, id := range e.IDs {
			if c.acts("history") {
				keys = append(keys, state.NewKey(id, 0))
			}
		}
	}
	s := &showing{call: c, keep: keep}
	s.sheet, err = c.openSheet(r, keys)
	if err != nil {
		return err
	}
	defer s.index.Close()
	if err := s.gather(keys, experiments); err != nil {
		return err
	}
	if err := s.sort(); err != nil {
		return err
	}
	switch {
	case c.json:
		return s.writeJSON(r)
	case c.csv:
		return s.writeCSV()
	}
	return s.writeText()
}

// gather gives each id its results, and each experiment one for all its sweeps.
func (s *showing) gather(keys []state.Key, experiments []backend.Experiment) error {
	slices.SortFunc(keys, state.Key.Compare)
	keys = slices.Compact(keys)
	for len(keys) > 0 {
		id, _ := keys[0].Split()
		count := 1
		for count < len(keys) && keys[count].Sweep() == state.NewKey(id, 0) {
			count++
		}
		res, missing := s.resultsOf(keys[:count])
		if missing != "" {
			return s.whyMissing(missing)
		}
		s.all, keys = append(s.all, res), keys[count:]
	}
	for _, e := range experiments {
		if s.acts("status") {
			s.pointTo(e)
			continue
		}
		var sweeps []results
		s.all = slices.DeleteFunc(s.all, func(res results) bool {
			part := res.sweep && slices.Contains(e.IDs, res.id)
			if part {
				sweeps = append(sweeps, res)
			}
			return part
		})
		if len(sweeps) > 0 {
			s.all = append(s.all, s.merge(e.Name, sweeps))
		}
	}
	slices.SortStableFunc(s.all, func(a, b results) int { return cmp.Compare(a.id, b.id) })
	return nil
}

// pointTo says under the latest sweep of an experiment that there is more.
func (s *showing) pointTo(e backend.Experiment) {
	for i, res := range slices.Backward(s.all) {
		if slices.Contains(e.IDs, res.id) {
			const remark = "Sweeps %s have this name; gpurun --history %s shows them as one table."
			s.all[i].remarks = append(res.remarks, fmt.Sprintf(remark, listIDs(e.IDs), display.Quote(e.Name)))
			return
		}
	}
}

func (c *call) whyMissing(key state.Key) error {
	if j, _ := c.jobs.Live(key); j.ToCome {
		return fmt.Errorf("run %s has not started; see gpurun --status %s", key, key.Sweep())
	}
	_, err := c.outcome(key, nil)
	return err
}

// sort puts all the runs and jobs that were named into one table.
func (s *showing) sort() (err error) {
	if s.order.name == "" {
		return nil
	}
	for _, res := range s.all {
		s.sorted = append(s.sorted, s.filtered(res.rows())...)
	}
	s.ranking, err = s.rank(s.sheet, s.sorted)
	if err != nil {
		return err
	}
	if last := display.OrZero(s.last); last > 0 {
		s.sorted = s.sorted[:min(last, len(s.sorted))]
	}
	if s.json || s.csv {
		for _, remark := range s.ranking.remarks {
			s.note(display.Text(remark))
		}
	}
	return nil
}

// rows is a sweep's runs, or else the job itself.
func (res results) rows() []row {
	if res.whole != nil && !res.sweep {
		return []row{*res.whole}
	}
	return res.runs
}

// filtered spares making every line if no option picks among them.
func (s *showing) filtered(rows []row) []row {
	if s.user == "" && s.failed == s.succeeded && s.since.IsZero() && s.until.IsZero() {
		return rows
	}
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !s.keep(s.line(r)) })
}

// picked is the rows that the options ask for.
func (s *showing) picked(rows []row) []row {
	rows = s.filtered(rows)
	if last := display.OrZero(s.last); last > 0 {
		return rows[max(len(rows)-last, 0):]
	}
	return rows
}

// listed is the rows for programs. With sweeps, each comes before its runs.
func (s *showing) listed(sweeps bool) (rows []row) {
	for _, res := range s.all {
		if sweeps && res.sweep {
			rows = append(rows, s.filtered([]row{*res.whole})...)
		}
		if s.ranking == nil {
			rows = append(rows, s.picked(res.rows())...)
		}
	}
	return append(rows, s.sorted...)
}

func (s *showing) writeCSV() error {
	lines := s.lines(s.listed(false))
	return history.WriteCSV(os.Stdout, lines, lines, s.output, s.ranking.columns()...)
}

func (s *showing) writeJSON(r status.Report) error {
	failures := []history.Failure{}
	for _, res := range s.all {
		runs, _ := telling(res.runs, len(res.runs), wholeInPipe)
		failures = append(failures, history.GroupFailures(s.lines(runs), s.output)...)
	}
	document := map[string]any{"failures": failures}
	if s.acts("status") {
		document["gpus"], document["warnings"] = append([]status.GPU{}, r.GPUs...), append([]string{}, r.Warnings...)
		document["pausable"] = []any{}
	}
	return s.streamJSON(document, func(yield func(any) bool) {
		for _, r := range s.listed(s.acts("status")) {
			if !yield(s.jsonOf(r)) {
				return
			}
		}
	}, new(error))
}

func (s *showing) jsonOf(r row) (one any) {
	if live := s.asLive(r); live != nil {
		one = live
	} else {
		line := s.line(r)
		one = history.OwnJSON(line, s.output(line))
	}
	if s.ranking != nil {
		return ranked{job: one, value: s.ranking.of(r.id, r.run)}
	}
	return one
}

func (s *showing) writeText() error {
	out, inFull := s.newPage(), s.acts("status")
	var singles []row
	for _, res := range s.all {
		if res.sweep || len(res.runs) > 1 {
			s.writeSweep(out, res)
			continue
		}
		if s.ranking != nil {
			continue
		}
		for _, r := range s.filtered(res.rows()) {
			if live := s.asLive(r); live != nil && inFull {
				out.paragraph(screen().RenderJob(*live))
			} else {
				singles = append(singles, r)
			}
		}
	}
	if s.ranking != nil {
		s.writeSorted(out)
	}
	s.view(screen().Width).Jobs(out.next(), s.lines(singles))
	for _, r := range singles {
		if inFull && (len(singles) == 1 || s.line(r).Reason != "") {
			out.paragraph(s.heading(r))
		}
	}
	return out.finish("There are no such jobs.\n")
}

// writeSweep leaves the table and the summary to writeSorted if there is a ranking.
func (s *showing) writeSweep(out *page, res results) {
	if res.whole != nil && s.acts("status") {
		if !s.keep(s.line(*res.whole)) {
			return
		}
		out.paragraph(s.heading(*res.whole))
	}
	if s.ranking != nil {
		return
	}
	rows := s.picked(res.runs)
	shown := rows
	if s.tooMany(rows) {
		shown = screenful(rows)
	}
	s.writeRuns(out, shown, len(rows))
	s.writeSummary(out, res)
}

func (s *showing) writeSorted(out *page) {
	shown := s.sorted
	if s.tooMany(shown) {
		shown = shown[:screenfulRows]
	}
	s.writeRuns(out, shown, len(s.sorted))
	out.remark(s.ranking.remarks...)
	for _, res := range s.all {
		if res.sweep {
			s.writeSummary(out, res)
		}
	}
}

// tooMany reports whether only a screenful is to be shown.
func (s *showing) tooMany(rows []row) bool {
	return s.acts("status") && (len(rows) > wholeInPipe || len(rows) > wholeOnTerminal && screen().Width > 0)
}

func (s *showing) writeRuns(out *page, shown []row, total int) {
	view := s.view(screen().Width)
	view.Extra = s.ranking.columns()
	view.Runs(out.next(), s.lines(shown))
	if len(shown) < total {
		out.remark(fmt.Sprintf("These are %d of %d runs; gpurun --history %s lists all.",
			len(shown), total, display.Command(s.words["status"])))
	}
}

func (s *showing) writeSummary(out *page, res results) {
	most, sample := len(res.runs), wholeInPipe
	if s.tooMany(res.runs) {
		most, sample = screenfulFailures, screenfulFailures
	}
	runs, leftOut := telling(res.runs, most, sample)
	out.paragraph(s.view(screen().Width).Summary(res.title, res.tally(), s.lines(runs)))
	if leftOut > 0 {
		const remark = "Only the first %d failures are counted by cause; gpurun --history %d counts all."
		out.remark(fmt.Sprintf(remark, most, res.id))
	}
	out.remark(res.remarks...)
}

// heading is what --status says of a job itself. Nothing is cut, so that its command can be copied.
func (s *showing) heading(row row) string {
	if row.live != nil {
		return screen().RenderJob(*row.live)
	}
	r := s.line(row)
	text := fmt.Sprintf("job %s %s: %s", state.NewKey(r.ID, r.Run), cmp.Or(job.Failure(r), "succeeded"),
		display.Text(r.Reason))
	text = strings.TrimSuffix(text, ": ") + "\n"
	facts := [][2]string{
		{"command", display.Command(r.Command)}, {"directory", r.Dir}, {"commit", display.Commit(r.Commit, r.Dirty)},
	}
	if !r.Fails() { // or the table has it
		facts = append(facts, [2]string{"output", s.output(r).Line})
	}
	for _, fact := range facts {
		if fact[1] != "" {
			text += fmt.Sprintf("%-10s  %s\n", fact[0], display.Text(fact[1]))
		}
	}
	return text
}
