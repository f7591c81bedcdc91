package code

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"gpurun/internal/job"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// This file makes the report on one start.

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
			// Git may have dropped that commit.
			s.earlier, _ = newSurvey(s.Top, spec.Commit, time.UnixMilli(spec.Submitted))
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
