package local

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"gpurun/internal/pool/state"
	"gpurun/internal/user/private"
	"gpurun/internal/user/pyhelper"
)

// The files in a job's private directory, beside its spec and log. Those of a
// sweep's run have ".K" after the name.
const (
	traceName       = "task.json" // which processes are its own, and how long it has run
	startedName     = "started"   // a detached job's task is running
	endedName       = "ended"     // a run is over, whatever the history says
	stopName        = "stop"
	resumableSuffix = ".resumable" // after the stop file's name; the Python helper makes it
)

// homePatience is how long the home may take before a keeper goes on without it.
const homePatience = 2 * time.Second

// home is a job's private directory.
type home struct {
	*private.Store
	id, run int64 // as it joined

	marks   errands // that a task or a stop waits for
	records errands // that may be synced to disk
	places  atomic.Pointer[places]
}

// places is what a task is told of. Each is "" if it could not be made.
type places struct{ dir, helperDir string }

func (h *home) name(file string) string { return private.RunFile(file, h.run) }

func (h *home) path(file string) string { return h.Dir(h.id) + "/" + h.name(file) }

// furnish does, while the job may still be waiting, what its task needs.
func (h *home) furnish() {
	h.marks.do(func() {
		if h.places.Load() == nil {
			var p places
			p.dir, _ = h.Make(h.id) // the task runs without
			p.helperDir, _ = pyhelper.Install()
			h.places.Store(&p)
		}
		_ = syscall.Unlink(h.path(stopName)) // an older job may have had this id, in a pool that was since removed
	})
}

func (h *home) raiseStopFile() {
	h.marks.try(homePatience/2, func() error { return os.WriteFile(h.path(stopName), nil, 0o600) }) // the stop signal follows anyway
}

func (h *home) lowerStopFile() {
	h.marks.do(func() { _ = syscall.Unlink(h.path(stopName)) }) // it is there only after a stop
}

// resumable says whether the task has said that it can be stopped and started again.
func (h *home) resumable(run int64) bool {
	return h.marks.try(homePatience/2, func() error {
		if !h.Has(h.id, private.RunFile(stopName, run)+resumableSuffix) {
			return fs.ErrNotExist
		}
		return nil
	})
}

// alias has the job's files found under the id that it has been given since.
func (h *home) alias(key state.Key) {
	id, _ := key.Split()
	h.marks.do(func() { _ = os.Symlink(filepath.Base(h.Dir(h.id)), h.Dir(id)) }) // they keep their first id too
}
