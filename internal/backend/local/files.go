package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/wire"
	"gpurun/internal/user/private"
	"gpurun/internal/user/pyhelper"
)

// The files in a job's private directory, beside its log. Those of a sweep's
// run have ".K" after the name.
const (
	specName        = "spec.json"
	traceName       = "task.json" // which processes are its own
	startedName     = "started"   // a detached job's task is running
	stopName        = "stop"
	resumableSuffix = ".resumable" // after the stop file's name; the Python helper makes it
)

func fileName(key state.Key, name string) string {
	if _, run := key.Split(); run > 0 {
		return fmt.Sprintf("%s.%d", name, run)
	}
	return name
}

func (j *job) id() int64 {
	id, _ := j.key().Split()
	return id
}

func (j *job) stopFile() string { return j.dir + "/" + fileName(j.key(), stopName) }

// prepare does, while the job may still be waiting, what its task needs of the
// home directory. It runs without.
func (j *job) prepare() {
	if j.dir == "" {
		j.dir, _ = j.store.Make(j.id())
	}
	if j.helperDir == "" {
		j.helperDir, _ = pyhelper.Install()
	}
	j.lowerStopFile() // an older job may have had this id, in a pool that was since removed
}

// inBackground writes to the home, which may be slow, in order.
func (j *job) inBackground(write func()) {
	earlier, done := j.saving, make(chan struct{})
	j.saving = done
	go func() {
		defer close(done)
		if earlier != nil {
			<-earlier
		}
		write()
	}()
}

// saveInBackground stores the spec, for --rerun and --restore.
func (j *job) saveInBackground() {
	if j.key().Sweep() != "" {
		return
	}
	spec := *j.spec
	if j.plan != nil && spec.Sweep == "" && spec.SetPlan(j.plan) != nil {
		return
	}
	store, id, data, durable := j.store, j.id(), spec.Encode(), spec.Detached
	j.inBackground(func() {
		// An id comes round again only when the pool's files were lost. The older
		// job may still be waiting to be restored.
		if durable || !store.Pending(id) {
			_ = store.Write(id, specName, data, durable) // without it, only --rerun is lost
		}
	})
}

// LoadSpec reads the spec of one of the user's jobs.
func LoadSpec(store *private.Store, id int64) (*Spec, error) {
	data, err := store.Read(id, specName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("its spec is not in %s; it has been pruned, or was never stored", store.Dir(id))
	}
	if err != nil {
		return nil, err
	}
	return DecodeSpec(data)
}

// markStarted must not wait for the disk. saveTrace syncs it a moment later.
func (j *job) markStarted() {
	if j.spec.Detached && j.key().Sweep() == "" {
		if err := os.WriteFile(j.dir+"/"+startedName, nil, 0o600); err != nil {
			j.queue.Warn(err.Error())
		}
	}
}

func (j *job) markWaiting() {
	j.lowerStopFile()
	if j.spec.Detached && j.key().Sweep() == "" {
		j.saveInBackground()
		_ = j.store.Remove(j.id(), startedName) // if it stays, a restore is only more careful
	}
}

func (j *job) markEnded() {
	if j.spec.Detached && j.key().Sweep() == "" {
		if err := j.store.SetPending(j.id(), false); err != nil {
			j.queue.Warn(err.Error())
		}
	}
}

// tidy runs after the GPUs have been given back.
func (j *job) tidy() {
	store, id, key := j.store, j.id(), j.key()
	if key.Sweep() != "" {
		if j.saving != nil {
			j.inBackground(func() { _ = store.Remove(id, fileName(key, traceName)) })
		}
		return
	}
	live := map[int64]bool{id: true}
	for _, other := range j.member.State.Jobs {
		otherID, _ := other.Key.Split()
		live[otherID] = true
	}
	j.inBackground(func() {
		store.Prune(func(id int64) bool { return live[id] || store.Pending(id) || j.queue.Alive(state.NewKey(id, 0)) })
	})
	select {
	case <-j.saving:
	case <-time.After(5 * time.Second):
	}
}

func (j *job) openLog() (*os.File, error) { return j.store.OpenLog(j.key().Split()) }

func (r *running) raiseStopFile() {
	if r.dir != "" {
		_ = os.WriteFile(r.stopFile(), nil, 0o600) // the stop signal follows anyway
	}
}

func (j *job) lowerStopFile() {
	if j.dir != "" {
		_ = syscall.Unlink(j.stopFile()) // it is there only after a stop
	}
}

// resumable says whether the job, or with run a run of it, can be stopped and started again.
func (j *job) resumable(run int64) bool {
	return j.spec.Preemptible || j.store.Has(j.id(), fileName(state.NewKey(j.id(), run), stopName)+resumableSuffix)
}

// A trace is the owner's own record of a task's processes. Unlike the shared
// state, it can be trusted with a signal.
type trace struct {
	Boot    string
	Job     *state.Job
	unknown wire.Unknown
}

func (t *trace) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "boot", &t.Boot)
	wire.Nested(c, "job", &t.Job)
	return &t.unknown
}

func (r *running) saveTrace(p proc.Process) {
	entry := &state.Job{Key: r.key(), At: r.member.Job.At}
	entry.Task = &state.Task{Started: r.started.UnixMilli(), PID: p.PID, PIDStart: p.Start, Session: p.Session, Namespace: proc.Namespace("pid")}
	store, id, durable := r.store, r.id(), r.spec.Detached && r.key().Sweep() == ""
	r.inBackground(func() {
		// Without it, an orphaned task has to be killed by hand.
		_ = store.Write(id, fileName(entry.Key, traceName), wire.Marshal(nil, &trace{Boot: proc.BootID(), Job: entry}), durable)
	})
}

func loadTrace(store *private.Store, key state.Key) *trace {
	id, _ := key.Split()
	t := new(trace)
	if data, err := store.Read(id, fileName(key, traceName)); err != nil || wire.Unmarshal(string(data), t) != nil || t.Job == nil || t.Job.Task == nil {
		return nil
	}
	return t
}
