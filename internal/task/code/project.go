// Package code finds out which code a task starts on: the commit, how the tree
// differs from it, and what has changed since the job was submitted.
//
// Only the commit is read before the task starts. The tree is surveyed beside the
// task, and a file's time of change tells whether it was written before or after
// the start. What cannot be told is left unsaid. Nothing is ever written to .git.
package code

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/sys/wire"
)

// A Project is the tree in which one job runs, or all of a sweep's runs. It is safe for concurrent use.
type Project struct {
	// Places gives a directory for the surveys of all the user's trees, and the job's own. Either may be "".
	Places func() (cache, own string)

	Watched bool // it is worth a watch, since many tasks will start

	mu       sync.Mutex
	baseline *baseline
	last     *survey
	looked   time.Time // when the pass began that last vouched for it
	watch    *watch
	covered  bool // the watch has seen all since then

	saving    sync.Mutex
	saved     []byte
	savedFile string
}

// A baseline is how the code differed, at submission, from the commit of that time.
type baseline struct {
	Submitted       int64
	Paths, Contents []string

	unknown wire.Unknown
}

const (
	baselineName = "code.submitted"
	unsure       = "unsure" // it had been written again before it could be read
)

func (b *baseline) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "submitted", &b.Submitted)
	wire.Strings(c, "paths", &b.Paths)
	wire.Strings(c, "contents", &b.Contents)
	return &b.unknown
}

// Remember notes what the code of a job that has to wait is now. It may take long.
func (p *Project) Remember(spec *job.Spec) {
	top := Top(spec.Dir)
	if top == "" || spec.Commit == "" {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.recallBaseline(spec) {
		return
	}
	s, err := p.survey(top, spec.Commit, spec, time.Now(), false)
	if err != nil {
		return
	}
	contents := s.contents(nil, true)
	for name, content := range contents {
		if content == gone && since(time.UnixMilli(spec.Submitted), parentChanged(top, name)) {
			contents[name] = unsure
		}
	}
	p.setBaseline(spec, contents, true)
	p.last = nil // it may wait for days
}

func (p *Project) recallBaseline(spec *job.Spec) bool {
	if _, own := p.Places(); p.baseline == nil && own != "" {
		b := new(baseline)
		if load(own+"/"+baselineName, b) == nil && b.Submitted == spec.Submitted && len(b.Paths) == len(b.Contents) {
			p.baseline = b
		}
	}
	return p.baseline != nil
}

func (p *Project) setBaseline(spec *job.Spec, contents map[string]string, keep bool) {
	p.baseline = &baseline{Submitted: spec.Submitted}
	for name, content := range contents {
		p.baseline.Paths, p.baseline.Contents = append(p.baseline.Paths, name), append(p.baseline.Contents, content)
	}
	if _, own := p.Places(); keep && own != "" {
		_ = store(own+"/"+baselineName, wire.Marshal(nil, p.baseline)) // without it, whatever is touched counts as changed
	}
}

// contents has a hash for each file that differs, but for those to skip. With doubt it has those that were touched too.
func (s *survey) contents(skip map[string]bool, doubt bool) map[string]string {
	contents := map[string]string{}
	for _, d := range s.Differences {
		contents[d.Path] = d.Content
	}
	for name := range s.touched {
		if doubt {
			contents[name] = unsure
		}
	}
	maps.DeleteFunc(contents, func(name, _ string) bool { return skip[name] })
	return contents
}

// survey gives one that has been found to hold at some time since that moment.
func (p *Project) survey(top, commit string, spec *job.Spec, moment time.Time, watched bool) (*survey, error) {
	submitted, began := time.UnixMilli(spec.Submitted), time.Now()
	if p.last != nil && p.last.Commit == commit && p.looked.After(moment) {
		return p.last, nil
	}
	if quiet := p.watch != nil && p.watch.quiet(p.last); quiet && p.covered && p.last.Commit == commit {
		return p.last, nil
	}
	cache, _ := p.Places()
	s := p.last
	if s == nil {
		s = loadSurvey(cache, top)
	}
	p.covered = false
	if !s.holds(commit, submitted) {
		var err error
		s, err = newSurvey(top, commit, submitted)
		if err != nil {
			return nil, err
		}
		s.save(cache)
	}
	p.last, p.looked = s, began
	if watched {
		p.cover(s, submitted)
	}
	return s, nil
}

// cover sets the watch, or gives it up for good.
func (p *Project) cover(s *survey, submitted time.Time) {
	if p.watch == nil {
		p.watch = newWatch(s.Top)
	}
	if p.watch == nil {
		p.Watched = false
		return
	}
	already, err := p.watch.cover(s)
	if err != nil {
		p.watch.close()
		p.watch, p.Watched = nil, false
		return
	}
	p.covered = already || s.holds(s.Commit, submitted)
}

// A Start is what must be known before a task starts, which takes no time.
type Start struct {
	Commit string // "" outside git, where Finish takes no time either

	spec   *job.Spec
	moment time.Time
	top    string
	named  []string
}

// Begin is for a task that starts now. With waited, the files that its command names
// are checked. began is when the first run of its sweep started, if it has one.
func Begin(spec *job.Spec, waited bool, began time.Time) Start {
	start := Start{spec: spec, top: Top(spec.Dir)}
	start.Commit, start.moment = Head(start.top), time.Now()
	if waited {
		start.named = touchedNamed(spec, began)
	}
	return start
}

// Describe reports on a command's code as it is now. cache is as in Places.
func Describe(c job.Command, cache string) Report {
	spec := &job.Spec{Command: c}
	spec.Commit, spec.Submitted = "", time.Now().UnixMilli()
	p := Project{Places: func() (string, string) { return cache, "" }}
	return p.Finish(Begin(spec, false, time.Time{}))
}

// Finish makes the report. The task may have started meanwhile.
func (p *Project) Finish(start Start) Report {
	r := Report{Submitted: start.spec.Submitted}
	r.Changed = start.named
	if start.Commit == "" {
		return r
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s, err := p.survey(start.top, start.Commit, start.spec, start.moment, p.Watched)
	if !NoGit(err) {
		r.Commit = start.Commit
	}
	if err != nil {
		r.Diff = "# the tree could not be compared with the commit: " + err.Error() + "\n"
		return r
	}
	dir, _ := filepath.EvalSymlinks(start.spec.Dir) // Top has done so
	outputs := s.outputsSince(start.moment)
	s.describe(&r, start, dir, outputs)
	if changed, known := p.changed(s, start.spec, outputs); known {
		r.Changed = s.merge(dir, start.named, changed)
	}
	return r
}

// outputsSince picks the files that the task itself may have written as it started.
func (s *survey) outputsSince(moment time.Time) map[string]bool {
	outputs := map[string]bool{}
	for name, changed := range s.touched {
		outputs[name] = changed.After(moment) && KindOf(name) == Unknown
	}
	for _, d := range s.Differences {
		if d.Untracked && s.touched[d.Path].After(moment) && bornAfter(s.Top+"/"+d.Path, moment) {
			outputs[d.Path] = true
		}
	}
	return outputs
}

// describe does not call a tree clean if a file of it has been put right only since the start.
func (s *survey) describe(r *Report, start Start, dir string, outputs map[string]bool) {
	var notes, patches strings.Builder
	differences := slices.DeleteFunc(slices.Clone(s.Differences), func(d *difference) bool { return outputs[d.Path] })
	for _, name := range Named(&start.spec.Command) {
		if inTree := s.pathOf(dir, name); has(s.Spare, inTree) && !bornAfter(under(dir, name), start.moment) {
			differences = append(differences, &difference{Path: inTree, Patch: creation(under(dir, name), inTree)})
		}
	}
	sum := sha256.New()
	for _, d := range differences {
		fmt.Fprintf(sum, "%q %q %q\n", d.Path, d.Content, d.Patch)
		if d.Patch == "" || patches.Len()+len(d.Patch) > maxDiffBytes {
			notes.WriteString("# differs, but is not kept here: " + quote(d.Path) + "\n")
		} else {
			patches.WriteString(d.Patch)
		}
	}
	r.Dirty = new(len(differences) > 0)
	if *r.Dirty {
		r.Edits = hex.EncodeToString(sum.Sum(nil)[:3])
	}
	for _, name := range slices.Sorted(maps.Keys(s.touched)) {
		if s.touched[name].After(start.moment) && !outputs[name] {
			notes.WriteString("# was written just after the start, and is taken as it was then: " + quote(name) + "\n")
			if len(differences) == 0 {
				r.Dirty = nil
			}
		}
	}
	r.Diff = notes.String() + patches.String()
}

// changed compares the tree, as s has it, with the baseline.
func (p *Project) changed(s *survey, spec *job.Spec, outputs map[string]bool) (changed []string, known bool) {
	if spec.Commit == "" {
		return nil, false
	}
	if s.Commit != spec.Commit {
		if s.earlier == nil {
			s.earlier, _ = newSurvey(s.Top, spec.Commit, time.UnixMilli(spec.Submitted)) // git may have dropped that commit
		}
		s = s.earlier
	}
	if s == nil {
		return nil, false
	}
	if !p.recallBaseline(spec) {
		p.setBaseline(spec, s.contents(outputs, true), spec.Detached)
	}
	now := s.contents(outputs, false)
	for i, name := range p.baseline.Paths {
		if now[name] != p.baseline.Contents[i] && !outputs[name] {
			changed = append(changed, name)
		}
		delete(now, name)
	}
	changed = slices.AppendSeq(changed, maps.Keys(now))
	slices.Sort(changed)
	return changed, true
}

// merge lists the files as they are called from dir, with those first that the command names.
// For one that the survey knows, its contents count and not its time.
func (s *survey) merge(dir string, named, changed []string) (all []string) {
	for _, name := range named {
		inTree := s.pathOf(dir, name)
		if has(changed, inTree) || !has(s.Files, inTree) {
			all = append(all, name)
			changed = slices.DeleteFunc(changed, func(other string) bool { return other == inTree })
		}
	}
	for _, inTree := range changed {
		name, _ := filepath.Rel(dir, s.Top+"/"+inTree) // both are absolute
		all = append(all, name)
	}
	return all
}

func (s *survey) pathOf(dir, name string) string {
	return strings.TrimPrefix(path.Clean(under(dir, name)), s.Top+"/")
}

// Save writes a report. Runs with the same code share one file.
func (p *Project) Save(r Report, file string) error {
	p.saving.Lock()
	defer p.saving.Unlock()
	data := r.encode()
	if bytes.Equal(data, p.saved) && os.Link(p.savedFile, file) == nil {
		return nil
	}
	err := store(file, data)
	if err == nil {
		p.saved, p.savedFile = data, file
	}
	return err
}
