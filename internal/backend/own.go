package backend

import (
	"os"
	"strings"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/job/sweep"
	"gpurun/internal/text/display"
)

// This file gives owners back, from their specs, what the shared files keep from everybody.

// ownSpec is one of the user's stored jobs. Its spec is nil if there is none.
type ownSpec struct {
	id   int64
	spec *job.Spec
	plan *sweep.Plan
}

// own keeps the last that it has read, since a sweep's runs come together.
func (j *Jobs) own(id int64) ownSpec {
	if j.lastOwn.id != id {
		j.lastOwn = ownSpec{id: id}
		if spec, err := j.Store.Spec(id); err == nil {
			j.lastOwn.spec = spec
			j.lastOwn.plan, _ = spec.Plan() // then its runs stay as others see them
		}
	}
	return j.lastOwn
}

func masked(name string) bool { return strings.Contains(name, display.Masked) }

// ownName is the name that a job was given, if it is the user's and part of that is masked.
func (j *Jobs) ownName(key state.Key, uid int, shown string) string {
	if !masked(shown) || uid != os.Geteuid() {
		return shown
	}
	id, run := key.Split()
	if own := j.own(id); own.spec != nil {
		return own.spec.OwnName(own.plan, run)
	}
	return shown
}

// Reveal gives a run of the user's that never started the values that it would have shown.
func (j *Jobs) Reveal(r history.Line) history.Line {
	if !r.Skipped() || r.UID != os.Geteuid() {
		return r
	}
	if own := j.own(r.ID); own.plan != nil && r.Run <= int64(own.plan.Len()) {
		info := own.spec.Run(own.plan, r.Run).Info()
		r.Name, r.Command, r.Params = info.Name, info.Command, info.Params
	}
	return r
}
