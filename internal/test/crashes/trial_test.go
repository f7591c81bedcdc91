package crashes

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gpurun/internal/test/testbed"
)

const uid = 61001

// A trial is one scenario with one crash, on a machine of its own that has one GPU.
type trial struct {
	*testing.T
	scenario
	crash  crash
	totals *counts
	bed    *testbed.Bed
	disk   *testbed.Disk // nil if there is always room

	ready    chan struct{} // until it is closed, job 1 is held up at its first write
	job, all atomic.Int64  // commands of which a process is left: job 1's submission, and any
	said     strings.Builder

	cancelTaken bool
	beforeHelp  journal // as it was before the first --restore

	mu         sync.Mutex
	writes     []write
	lastWrite  time.Time
	struck     bool
	unknowable map[int64]bool // by run
}

func newTrial(t *testing.T, s scenario, full bool, c crash, totals *counts) *trial {
	tr := &trial{
		T: t, scenario: s, crash: c, totals: totals, bed: testbed.New(t), ready: make(chan struct{}),
		unknowable: map[int64]bool{},
	}
	if full {
		var err error
		tr.disk, err = tr.bed.MountPool(256 << 10)
		if err != nil {
			t.Skipf("a full disk takes the right to mount: %v", err)
		}
	}
	return tr
}

// prelude has a task keep the journal. $0 is the id of its job.
const prelude = `key="$0 $1"; end() { echo "$key exit $1" >>journal; exit "$1"; }; trap 'end 3' TERM
echo "$key start ${GPURUN_RESUME:-0}" >>journal; `

const exitOnStop = 3

func (t *trial) run() {
	release := sync.OnceFunc(func() { close(t.ready) })
	defer release()
	defer t.explain()
	t.submit()
	t.disk.Fill()
	release()

	// A retry and a sweep's run need room. The crash then takes it away again.
	t.settle()
	if t.disk != nil && !t.hasStruck() {
		t.mu.Lock()
		if !t.struck {
			t.disk.Free()
		}
		t.mu.Unlock()
		t.await("the crash, or the job's end", func() bool { return t.hasStruck() || t.job.Load() == 0 })
		t.settle()
	}

	t.beforeHelp = t.readJournal()
	if t.disk != nil {
		t.gpurun("--status")
		t.gpurun("--restore")
		t.settle()
		t.disk.Free()
	}
	t.await("the job's end", func() bool { return t.job.Load() == 0 })
	// A task that has outlived both was waited for above, so once is enough.
	t.must("--restore")
	t.await("the end of all jobs", func() bool { return t.all.Load() == 0 })
	t.judge()
}

func (t *trial) submit() {
	t.must("--init", "1")
	run := "0"
	if len(t.codes) > 1 {
		run = "{run}"
	}
	task := []string{"sh", "-c", prelude + t.script, "1", run}
	if _, ok := t.command(true, slices.Concat([]string{"-d"}, t.options, task)); !ok {
		t.Fatal("the job was refused")
	}
	for i, key := range t.after {
		t.must("-d", "--after", key, "sh", "-c", prelude+"end 0", fmt.Sprint(2+i), "0")
	}
}

func (t *trial) hasStruck() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.struck
}

// await also cancels the job, when that is due, until gpurun has taken it.
func (t *trial) await(what string, done func() bool) {
	t.Helper()
	testbed.Eventually(t, what, func() bool {
		if t.cancelled && !t.cancelTaken && len(t.readJournal()["1"]) > 0 {
			_, t.cancelTaken = t.gpurun("--cancel", "1")
		}
		if t.cancelTaken && t.hasStruck() && !done() {
			t.gpurun("--status") // which takes up a stop that has lost both its processes
		}
		return done()
	})
}

// settle lets the job get as far as it can on a full disk. No event tells that it waits for
// room. If this returns too early, less is tried on the full disk, but no check is the worse.
func (t *trial) settle() {
	if t.disk == nil {
		t.await("the job's end", func() bool { return t.job.Load() == 0 })
		return
	}
	began := time.Now()
	t.await("the job to come to rest", func() bool {
		const rest = 200 * time.Millisecond
		t.disk.Fill() // what has been removed meanwhile has made room
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.job.Load() == 0 || time.Since(began) > rest && time.Since(t.lastWrite) > rest
	})
}

func (t *trial) must(args ...string) string {
	t.Helper()
	out, ok := t.gpurun(args...)
	if !ok {
		t.Fatalf("gpurun %v has failed", args)
	}
	return out
}

func (t *trial) gpurun(args ...string) (out string, ok bool) { return t.command(false, args) }

func (t *trial) command(isJob bool, args []string) (out string, ok bool) {
	cmd := t.bed.Command("gpurun", args...)
	if os.Geteuid() == 0 {
		t.bed.As(uid, cmd)
	}
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	t.start(cmd, isJob)
	err := cmd.Wait()
	fmt.Fprintf(&t.said, "$ gpurun %.40s (%v)\n%.600s%s", strings.Join(args, " "), cmd.ProcessState, &stdout, &stderr)
	return stdout.String(), err == nil
}

// start intercepts every command, since that also tells when its last descendant has gone.
func (t *trial) start(cmd *exec.Cmd, isJob bool) {
	l, err := startIntercepted(cmd)
	if errors.Is(err, errNoFilter) {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	see, left := func(call) bool { return false }, new(atomic.Int64)
	if isJob {
		see, left = t.see, &t.job
	}
	left.Add(1)
	t.all.Add(1)
	go func() {
		l.serve(see)
		left.Add(-1)
		t.all.Add(-1)
	}()
}

func (t *trial) explain() {
	if !t.Failed() {
		return
	}
	for _, name := range []string{"journal", "pool/history.jsonl", "pool/state.json"} {
		text, _ := os.ReadFile(t.bed.Path(name)) // that it is missing says something too
		t.Logf("%s:\n%s", name, text)
	}
	t.Logf("commands:\n%s", &t.said)
}
