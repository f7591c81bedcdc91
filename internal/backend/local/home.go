package local

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/user/private"
	"gpurun/internal/user/pyhelper"
)

// The files in a job's private directory, beside its spec and log. Those of a
// sweep's run have ".K" after the name.
const (
	stopName        = "stop"
	resumableSuffix = ".resumable" // after the stop file's name; the Python helper makes it
)

// homeTimeout is how long the home may take before a keeper goes on without it.
const homeTimeout = 2 * time.Second

// home is a job's private directory.
type home struct {
	*private.Store
	id, run int64 // as it joined

	urgent errands // that a task or a stop waits for
	stored errands // that may be synced to disk
	places atomic.Pointer[places]
}

// places is what a task is told of. Each is "" if it could not be made.
type places struct{ dir, helperDir string }

func (h *home) name(file string) string { return private.RunFile(file, h.run) }

func (h *home) path(file string) string { return h.Dir(h.id) + "/" + h.name(file) }

// furnish does, while the job may still be waiting, what its task needs.
func (h *home) furnish() {
	h.furnishQuietly()
	h.lowerStopFile() // an older job may have had this id, in a pool that was since removed
}

// furnishQuietly is for a job that may have a task already.
func (h *home) furnishQuietly() {
	if h.places.Load() != nil {
		return
	}
	h.urgent.do(func() {
		var p places
		p.dir, _ = h.Make(h.id) // the task runs without
		p.helperDir, _ = pyhelper.Install()
		h.places.Store(&p)
	})
}

// awaitPlaces does without a home that is slow. The task can import gpurun all the same.
func (h *home) awaitPlaces() places {
	if h.urgent.finish(homeTimeout) {
		return *h.places.Load()
	}
	helperDir, _ := pyhelper.InstallOutsideHome() // or it runs without
	return places{helperDir: helperDir}
}

func (h *home) raiseStopFile() {
	h.urgent.try(homeTimeout/2, func() error { return os.WriteFile(h.path(stopName), nil, 0o600) }) // the stop signal follows anyway
}

func (h *home) lowerStopFile() {
	h.urgent.do(func() { _ = syscall.Unlink(h.path(stopName)) }) // it is there only after a stop
}

// alias has the job's files found under the id that it has been given since.
func (h *home) alias(key state.Key) {
	id, _ := key.Split()
	h.urgent.do(func() { _ = os.Symlink(filepath.Base(h.Dir(h.id)), h.Dir(id)) }) // they keep their first id too
}
