package local

import (
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/task/code"
	"gpurun/internal/task/snapshot"
	"gpurun/internal/text/display"
	"gpurun/internal/user/private"
)

// A job that waits runs the code that is there when it starts, which may not be
// what its user submitted. This file has the record say which.

// How long the code may take to be looked at: while the task's output waits for what
// is to be said of it, and while the job's line does. No task and no GPU ever waits.
const (
	forewordTimeout = 2 * time.Second
	lookTimeout     = 10 * time.Second
)

// A keeper's orders about a task's foreword: that one is to come, and what it says.
const (
	doAwaitForeword messageKind = iota + 100
	doForeword
)

// provenance is what a keeper knows of its job's code.
type provenance struct {
	project    *code.Project // a run has its sweep's, as it has the next two
	sweepBegan time.Time
	follows    []state.Key
	code       state.Code // of the latest attempt, with the changes that all have met
	lastHeard  []string   // the changes that were last added
	look       *look      // of the latest attempt, if this keeper has started it
}

// A look is the work of finding out which code an attempt starts on.
type look struct {
	done   chan struct{}
	commit string // is known from the first
	report code.Report
	taken  bool

	waited, launched, holdsLog bool

	awaited  map[state.Key]snapshot.Hold // of the jobs that it follows
	inside   *job.Command                // as it runs in its snapshot
	unmapped []string
}

func (k *keeper) newLook() *look {
	k.codeProject()
	waited := k.waited || k.Kind == job.Run || k.Spec.Attempts > 0 || k.Spec.ID != 0
	return &look{done: make(chan struct{}), waited: waited, awaited: k.undelivered()}
}

func (l *look) ready() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

// codeProject is for a keeper that has its id.
func (k *keeper) codeProject() *code.Project {
	if k.project == nil {
		store, id := k.home.Store, k.home.id
		places := func() (string, string) { return store.CodePlaces(id) }
		k.project = &code.Project{Watched: k.sweep != nil, Places: places}
	}
	return k.project
}

// rememberCode is for a job that has to wait.
func (k *keeper) rememberCode() {
	if spec := k.Spec; spec.Commit != "" && spec.Copy == "" && k.member.Job.Phase != state.Offered {
		go k.codeProject().Remember(&spec)
	}
}

func (s *sweeper) provenanceOfRun() provenance {
	return provenance{project: s.codeProject(), sweepBegan: s.Started, follows: s.dependencies()}
}

// beginLook runs apart from the loop, and leaves the slow part to go on beside the task.
func (a *attempt) beginLook(l *look, spec *job.Spec) {
	if spec.Copy != "" {
		l.report = snapshot.Hold(spec.Copy).Report()
		l.report.Submitted = spec.Submitted
		close(l.done)
		return
	}
	project, start := a.project, code.Begin(spec, l.waited && spec.Attempts == 0, a.sweepBegan)
	l.commit = start.Commit
	finish := func() {
		l.report = project.Finish(start)
		close(l.done)
	}
	if start.Commit != "" {
		go finish()
	} else {
		finish()
	}
}

// tellOfCode is for a task that is about to start.
func (a *attempt) tellOfCode() {
	l := a.look
	l.launched = true
	for _, warning := range l.unmapped {
		a.sayFirst("warning: " + warning)
	}
	a.keepPublishing()
	if l.ready() {
		a.takeLook(a.sayFirst)
		return
	}
	l.holdsLog = l.waited && a.log != nil
	go func() {
		<-l.done
		a.Post(a.hearLook)
	}()
}

// hearLook takes a look that has ended after the task has started.
func (a *attempt) hearLook() {
	if a.attempt != a || a.look.taken {
		return
	}
	if !a.look.holdsLog || a.supervisor == nil || a.log.supervisor.Load() == nil {
		a.takeLook(a.Console.Say)
		return
	}
	foreword := ""
	a.takeLook(func(line string) { foreword = job.Prefix + line + "\n" })
	a.supervisor.send(message{Kind: doForeword, Text: foreword})
}

func (a *attempt) takeLook(say func(line string)) {
	report, h, project := a.look.report, a.home, a.project
	a.look.taken = true
	isNews := a.addChanged(report.Changed)
	if isNews && (a.log != nil || !a.Spec.Quiet) {
		say(code.Warning(a.Key, report.Changed))
	}
	report.Changed = a.code.Changed
	a.code = report.Code
	if report.Commit == "" && len(report.Changed) == 0 {
		return
	}
	h.stored.do(func() { _ = project.Save(report, h.DiffPath(h.id, h.run)) }) // the history has all but the difference
	if isNews && a.Phase < job.Ended {
		a.notifyWarning(code.Warning(a.Key, report.Changed))
	}
	a.After(announceAfter, func() {
		if a.underWay() {
			a.publishCode()
		}
	})
}

// addChanged reports whether any of the files is new to the job's list.
func (p *provenance) addChanged(files []string) bool {
	if len(files) == 0 || slices.Equal(files, p.lastHeard) {
		return false
	}
	before := slices.Sorted(slices.Values(p.code.Changed))
	p.lastHeard, p.code.Changed = files, slices.Clip(p.code.Changed)
	for _, file := range files {
		if _, known := slices.BinarySearch(before, file); !known {
			p.code.Changed = append(p.code.Changed, file)
		}
	}
	return len(p.code.Changed) > len(before)
}

// hearOfCode tells a sweep's user of each change once.
func (s *sweeper) hearOfCode(run *keeper) {
	if s.addChanged(run.code.Changed) {
		s.note("%s", code.Warning(run.Key, run.code.Changed))
		s.publishCode()
	}
}

// publishCode is for --status, and for the line that a stranger writes if the job is lost.
func (k *keeper) publishCode() {
	const most = 50 // names, since every job reads the state
	info := k.member.Job.Describe()
	info.Code = k.code
	if len(info.Changed) > most {
		info.Changed = append(info.Changed[:most:most], "…")
	}
	info.Changed = k.Spec.Public(history.Line{Changed: info.Changed}).Changed
	packed := info.Pack()
	k.member.Change(func(_ *queue.Tx, entry *state.Job) { entry.Info = packed })
}

// awaitCode is for a job that has ended.
func (k *keeper) awaitCode() {
	a := k.attempt
	switch {
	case k.sweep != nil || k.Spec.Attempts == 0:
	case k.look == nil: // another keeper has started it
		k.code = recallCode(k.home.Store, &k.Spec, k.home.id, k.home.run)
	case k.look.launched && !k.look.taken:
		k.awaitLook(a.look)
		if a.look.ready() {
			a.hearLook()
		} else {
			k.code = state.Code{Commit: a.look.commit, Changed: k.code.Changed}
		}
	}
}

func (k *keeper) awaitLook(l *look) {
	const moment = time.Millisecond // for which it is not worth giving the GPUs back first
	for _, timeout := range []time.Duration{moment, lookTimeout} {
		select {
		case <-l.done:
			return
		case <-time.After(timeout):
			k.release()
		}
	}
}

// recallCode does without a home that is slow.
func recallCode(store *private.Store, spec *job.Spec, id, run int64) state.Code {
	if spec.Commit == "" {
		return state.Code{}
	}
	recalled, submitted := make(chan state.Code, 1), spec.Submitted
	go func() { recalled <- code.Recall(store.DiffPath(id, run), submitted) }()
	select {
	case known := <-recalled:
		return known
	case <-time.After(homeTimeout):
		return state.Code{}
	}
}

// withCode puts what is known into a line.
func withCode(line history.Line, known state.Code) history.Line {
	if known.Commit != "" || len(known.Changed) > 0 {
		line.Dirty, line.Edits, line.Changed = known.Dirty, known.Edits, known.Changed
	}
	if known.Commit != "" {
		line.Commit = known.Commit
	}
	return line
}

// lineWithCode is for a job that has no keeper.
func (f finding) lineWithCode(spec *job.Spec) history.Line {
	if f.Attempts == 0 || f.kind() == job.Sweep {
		return f.line(spec)
	}
	store := storeOf(f.record, private.Open(queue.Locate().Live))
	return spec.Public(withCode(f.line(spec), recallCode(store, f.record.Spec, f.record.ID(), f.run)))
}

// changedNote is for the end of a job's notice.
func changedNote(line history.Line) string {
	if len(line.Changed) == 0 {
		return ""
	}
	return "; " + display.Changed(line.Changed)
}
