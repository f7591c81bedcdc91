package torture

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gpurun/internal/pool/record"
	"gpurun/internal/test/testbed"
)

var (
	seedFlag = flag.Uint64("seed", 0, "the seed of the jobs and signals; 0 draws one")
	jobsFlag = flag.Int("jobs", 0, "how many jobs to submit to each pool, counting a sweep's runs; 0 goes by -for")
	forFlag  = flag.Duration("for", 6*time.Second, "how long to submit jobs to each pool")

	declaredFlag = flag.Bool("declared", false, "also try a pool that --init declares")
)

const (
	gpus       = 8
	users      = 4
	firstUID   = 61001
	submitters = 24
)

func TestMain(m *testing.M) {
	switch os.Args[0] {
	case taskName:
		os.Exit(runTask())
	case stallerName:
		os.Exit(runStaller())
	}
	testbed.Main(m)
}

func TestTorture(t *testing.T) {
	// The tasks never show in the driver, so that it cannot cover for a mistake.
	t.Run("driver", func(t *testing.T) {
		newMachine(t, func(bed *testbed.Bed) { bed.GPUs("cards " + strconv.Itoa(gpus)) }).torture()
	})
	t.Run("declared", func(t *testing.T) {
		if !*declaredFlag {
			t.Skip("a pool without a driver is tried only with -declared")
		}
		m := newMachine(t, func(*testbed.Bed) {})
		m.must("--init", strconv.Itoa(gpus))
		m.torture()
	})
}

type machine struct {
	t     *testing.T
	bed   *testbed.Bed
	disk  *testbed.Disk // under the pool; nil without the right to mount
	seed  uint64
	users [users]*exec.Cmd // gpurun, as each of them runs it

	mu       sync.Mutex
	jobs     []*job
	runs     int
	underWay map[*job]bool
	done     map[string]int // to the jobs and files, by kind
	ended    atomic.Int64
	losses   int // only the harasser counts them
	full     atomic.Bool
	faults   chan string
	targets  chan *job // being meddled with, so that a signal now is a second cause
}

func newMachine(t *testing.T, equip func(*testbed.Bed)) *machine {
	m := &machine{
		t: t, bed: testbed.New(t), seed: *seedFlag, underWay: map[*job]bool{}, done: map[string]int{},
		faults: make(chan string, 1), targets: make(chan *job, submitters),
	}
	if m.seed == 0 {
		m.seed = rand.Uint64N(1e9) + 1
	}
	t.Logf("-seed %d", m.seed)
	if os.Geteuid() != 0 {
		t.Log("not root, so all jobs run as one user")
	}
	equip(m.bed)
	m.mountDisk()
	self, err := os.ReadFile("/proc/self/exe") // copied, because other users may have no way to it
	err = errors.Join(err, os.WriteFile(m.bed.Path(taskName), self, 0o755))
	names := []string{journalName, violationsName}
	for gpu := range gpus {
		names = append(names, "gpu"+strconv.Itoa(gpu))
	}
	for _, name := range names {
		err = errors.Join(err, os.WriteFile(m.bed.Path(name), nil, 0o666), os.Chmod(m.bed.Path(name), 0o666))
	}
	if err != nil {
		t.Fatal(err)
	}
	for user := range m.users {
		cmd := m.bed.Command("gpurun")
		if cmd.Env = append(cmd.Env, "PATH="+m.bed.Dir); os.Geteuid() == 0 {
			m.bed.As(firstUID+user, cmd)
		}
		m.users[user] = cmd
	}
	return m
}

func (m *machine) gpurun(user int, args ...string) *exec.Cmd {
	model := m.users[user]
	return &exec.Cmd{
		Path: model.Path, Args: append([]string{"gpurun"}, args...), Dir: model.Dir,
		Env: slices.Clone(model.Env), SysProcAttr: new(*model.SysProcAttr),
	}
}

func (m *machine) must(args ...string) []byte {
	m.t.Helper()
	var words strings.Builder
	cmd := m.gpurun(0, args...)
	cmd.Stderr = &words
	out, err := cmd.Output()
	if err != nil {
		m.t.Fatalf("gpurun %v: %v\n%s", args, err, &words)
	}
	return out
}

func (m *machine) job(number int) *job {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.jobs[number]
}

func (m *machine) count(kind string) { m.add(kind, 1) }

func (m *machine) add(kind string, n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done[kind] += n
}

// fault keeps only the first.
func (m *machine) fault(text string) {
	select {
	case m.faults <- text:
	default:
	}
}

// next notes that the last job has ended, and returns another, or nil.
func (m *machine) next(last *job, began time.Time) *job {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.underWay, last)
	if *jobsFlag > 0 && m.runs >= *jobsFlag || *jobsFlag == 0 && time.Since(began) > *forFlag && len(m.jobs) >= 300 {
		return nil
	}
	j := newJob(m.seed, len(m.jobs))
	m.jobs, m.runs, m.underWay[j] = append(m.jobs, j), m.runs+j.runs, true
	return j
}

func (m *machine) torture() {
	began, drained := time.Now(), make(chan struct{})
	var submitting sync.WaitGroup
	for range submitters {
		submitting.Go(func() { m.keepSubmitting(began) })
	}
	go func() {
		submitting.Wait()
		close(drained)
	}()
	var harassing sync.WaitGroup
	harassing.Go(func() { m.harass(drained) })
	m.watch(drained)
	harassing.Wait()
	m.disk.Free()
	took := time.Since(began)

	// What was cut off comes back now, and nothing else.
	m.awaitQuiet()
	m.ageRecords()
	for user := range users {
		m.restore(user)
	}
	m.awaitQuiet()
	m.dropUnconfirmed()
	m.checkNothingIsLeft()
	journal := m.readJournal()
	spared := m.checkJournal(journal)
	m.checkHistory(journal)
	m.t.Logf("%d jobs in %d submissions, in %v: %.0f a second", m.runs, len(m.jobs), took.Round(time.Second),
		float64(m.runs)/took.Seconds())
	m.t.Logf("The %d that were neither hit nor cancelled ran exactly as often as they should", spared)
	for _, kind := range slices.Sorted(maps.Keys(m.done)) {
		m.t.Logf("%6d %s", m.done[kind], kind)
	}
	if spared == 0 || spared == m.runs {
		m.t.Errorf("%d of %d jobs were spared, which tests too little", spared, m.runs)
	}
}

// dropUnconfirmed does as --restore advises for a job that was killed before its spec was stored.
func (m *machine) dropUnconfirmed() {
	records, _ := filepath.Glob(m.bed.Path("pool/*.record")) // the pattern is sound
	for _, path := range records {
		r, err := readRecord(path)
		if err != nil {
			continue // it is reported as left over
		}
		for _, j := range m.jobs {
			if j.unconfirmed() && j.name() == r.Spec.Name && r.Slot(0).Attempts == 0 {
				j.cancelled.Store(true)
				m.try("cancel, unconfirmed", m.gpurun(j.user, "--cancel", strconv.FormatInt(r.ID(), 10)))
			}
		}
		r.Close()
	}
}

func readRecord(path string) (*record.Record, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return record.Read(file)
}

// ageRecords has --restore remove those whose keepers were killed while they made them.
func (m *machine) ageRecords() {
	records, _ := filepath.Glob(m.bed.Path("pool/*.record")) // the pattern is sound
	for _, path := range records {
		_ = os.Chtimes(path, time.Time{}, time.Now().Add(-2*time.Hour)) // or it is reported as left over
	}
}

func (m *machine) keepSubmitting(began time.Time) {
	for j := m.next(nil, began); j != nil && m.t.Context().Err() == nil; j = m.next(j, began) {
		var meddling sync.WaitGroup
		ended := make(chan struct{})
		if j.meddling != "" {
			meddling.Go(func() { m.meddle(j, ended) })
		}
		code, words, err := m.submitWhenThereIsRoom(j)
		if code == j.code && (j.detached || !j.hit()) {
			j.markOver()
		}
		close(ended)
		meddling.Wait()
		m.ended.Add(1)
		switch {
		case err != nil:
		case strings.Contains(words, "goroutine ") || strings.Contains(words, "the state was damaged"):
			err = errors.New("gpurun crashed or damaged its state")
		case code != j.code && j.spared() && (!j.detached || !j.bereft.Load()): // --wait may miss one that is out of the state
			err = fmt.Errorf("it was spared, and its exit code is %d, not %d", code, j.code)
		default:
			continue
		}
		m.fault(fmt.Sprintf("%v: %v\n%s", j, err, words))
		return
	}
}

// watch ends the test at the first fault, or when no job ends any more.
func (m *machine) watch(drained <-chan struct{}) {
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for ended, moved := int64(0), time.Now(); ; {
		select {
		case fault := <-m.faults:
			m.fail(fault)
		case <-drained:
			if len(m.faults) == 0 {
				return
			}
		case <-tick.C:
		}
		m.checkViolations()
		if now := m.ended.Load(); now != ended {
			ended, moved = now, time.Now()
		} else if time.Since(moved) > testbed.Patience {
			m.mu.Lock()
			stuck := fmt.Sprint(slices.Collect(maps.Keys(m.underWay)))
			m.mu.Unlock()
			m.fail(fmt.Sprintf("no job has ended for %v: %s", testbed.Patience, stuck))
		}
	}
}

func (m *machine) checkViolations() {
	if violations, _ := os.ReadFile(m.bed.Path(violationsName)); len(violations) > 0 {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.t.Fatalf("after %d submissions:\n%s\nunder way: %s", m.ended.Load(), violations,
			slices.Collect(maps.Keys(m.underWay)))
	}
}

func (m *machine) fail(fault string) {
	m.checkViolations()
	state, _ := os.ReadFile(m.bed.Path("pool/state.json"))
	m.t.Fatalf("%s\nprocesses:\n%s\nstate:\n%s", fault, strings.Join(m.processes(), "\n"), state)
}

func (m *machine) processes() (lines []string) {
	for _, p := range m.live() {
		lines = append(lines, fmt.Sprintf("j%d %s: pid %d, parent %d, stopped %v, hit %v: %s",
			p.job.job, p.role, p.PID, p.Parent, p.Stopped(), p.job.hit(), p.program))
	}
	return lines
}

// report is what this test needs of --status.
type report struct {
	GPUs []struct{ State string }
	Jobs []struct{ Name, State string }
}

func (m *machine) report(args ...string) (r report) {
	if err := json.Unmarshal(m.must(append(args, "--json")...), &r); err != nil {
		m.t.Fatal(err)
	}
	return r
}

func (m *machine) awaitQuiet() {
	// A process in mid-exec shows no environment, so one empty list proves little.
	for empty := 0; empty < 3; time.Sleep(20 * time.Millisecond) {
		empty++
		if slices.ContainsFunc(pids(), m.owns) {
			empty = 0
		}
		if journal, err := os.Stat(m.bed.Path(journalName)); err != nil || time.Since(journal.ModTime()) > 2*testbed.Patience {
			m.fail("processes are left over")
		}
	}
}

func (m *machine) checkNothingIsLeft() {
	m.awaitQuiet()
	if len(m.faults) > 0 {
		m.fail(<-m.faults)
	}
	m.checkViolations()
	status := m.report("--status")
	if len(status.Jobs) > 0 || len(status.GPUs) != gpus ||
		slices.ContainsFunc(status.GPUs, func(g struct{ State string }) bool { return g.State != "free" }) {
		m.fail(fmt.Sprintf("GPUs are still held: %s", status))
	}
	m.must("--max-wait", "1m", "-n", "all", "/bin/true")
	files, err := os.ReadDir(m.bed.Path("pool"))
	if err != nil {
		m.t.Fatal(err)
	}
	for _, file := range files {
		if name := file.Name(); !slices.Contains([]string{"state.json", "lock", "probe", "last_id", "pool"}, name) &&
			!strings.HasPrefix(name, "history") {
			m.t.Errorf("%s is left over in the shared directory%s", name, m.describeRecord(name))
		}
	}
}

// describeRecord says nothing of any other file.
func (m *machine) describeRecord(name string) string {
	if !strings.HasSuffix(name, ".record") {
		return ""
	}
	r, err := readRecord(m.bed.Path("pool/" + name))
	if err != nil {
		return ": " + err.Error()
	}
	defer r.Close()
	text := fmt.Sprintf("\n%s, detached %v, tombstone %q: %+v", r.Spec.Name, r.Spec.Detached, r.Tombstone, r.Slot(0))
	for run, slot := range r.Runs() {
		if !slot.InHistory {
			text += fmt.Sprintf("\nrun %d: %+v", run, slot)
		}
	}
	return text
}
