// Package code finds out which code a task starts on: the commit, how the tree
// differs from it, and what has changed since the job was submitted.
//
// Only the commit is read before the task starts. The tree is surveyed beside the
// task, and a file's time of change tells whether it was written before or after
// the start. What cannot be told is left unsaid. Nothing is ever written to .git.
package code

import (
	"bytes"
	"maps"
	"os"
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
		// Without it, whatever is touched counts as changed.
		_ = store(own+"/"+baselineName, wire.Marshal(nil, p.baseline))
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
	quiet := p.watch != nil && p.watch.quiet(p.last)
	if quiet && p.covered && p.last.agreesWithGit(commit) {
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
