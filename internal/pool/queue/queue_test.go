package queue

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
)

const timeout = time.Minute

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openPool opens the pool as another process would.
func openPool(t testing.TB, dir string) *Queue {
	t.Helper()
	q, err := Open(Paths{Live: dir, Lasting: dir, Legacy: dir + "/legacy"}, func(string) {})
	check(t, err)
	return q
}

var requests = make(chan Request, 8)

// join adds a job that wants the pool's one GPU.
func join(t *testing.T, dir string) *Member {
	t.Helper()
	m, err := openPool(t, dir).Join(0, func(r Request) { requests <- r }, func(tx *Tx) (*state.Job, error) {
		return &state.Job{At: tx.Now, Need: state.Need{Num: 1}}, tx.Declare(1)
	})
	check(t, err)
	return m
}

// jobs describes the queue after an update.
func jobs(t *testing.T, dir string) string {
	t.Helper()
	s, err := openPool(t, dir).Update(timeout, nil)
	check(t, err)
	var words []string
	for _, j := range s.Jobs {
		words = append(words, fmt.Sprintf("%s%v", j.Key, j.GPUs))
	}
	return strings.Join(words, " ")
}

func expect(t *testing.T, dir, want string) {
	t.Helper()
	if got := jobs(t, dir); got != want {
		t.Fatalf("the queue is %q, want %q", got, want)
	}
}

// rung waits for the member's doorbell or a lease that it watches. Its timer does not count.
func rung(t *testing.T, m *Member) {
	t.Helper()
	for deadline := time.After(timeout); !m.rung.Load(); {
		select {
		case <-m.Wake():
		case <-deadline:
			t.Fatalf("job %s was not rung", m.Job.Key)
		}
	}
	m.Attend()
}

func awaitGPU(t *testing.T, m *Member) {
	t.Helper()
	for !m.Job.Holds() {
		rung(t, m)
	}
}

func TestHandOffNeedsNoTimer(t *testing.T) {
	dir := t.TempDir()
	first, second, third := join(t, dir), join(t, dir), join(t, dir)
	defer third.Close()
	expect(t, dir, "1[0] 2[] 3[]")
	first.Withdraw("")
	awaitGPU(t, second)
	rung(t, third) // it is the watcher now
	second.Close() // as if killed
	awaitGPU(t, third)
	expect(t, dir, "3[0]")
	if record, _ := third.q.Ended("2"); record.State != history.Lost {
		t.Errorf("job 2 is recorded as %q", record.State)
	}
}

func TestALateRunIsNotPassedByItsSweep(t *testing.T) {
	for name, meanwhile := range map[string]func(*state.Job){
		"the offer is old":       func(sweep *state.Job) { sweep.AnswerBy = sweep.Since },
		"the offer is withdrawn": (*state.Job).Retract,
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			sweep, err := openPool(t, dir).Join(0, nil, func(tx *Tx) (*state.Job, error) {
				return &state.Job{At: tx.Now, Need: state.Need{Num: 1}, Sweep: &state.Sweep{Total: 2, Left: 2}}, tx.Declare(1)
			})
			check(t, err)
			defer sweep.Close()
			run, err := openPool(t, dir).Join(0, nil, func(tx *Tx) (*state.Job, error) {
				parent := tx.Job("1")
				entry := &state.Job{Key: "1.1", At: parent.At, Need: parent.Need}
				meanwhile(parent)
				tx.StartRun(parent, entry, tx.Now)
				return entry, nil
			})
			check(t, err)
			defer run.Close()
			expect(t, dir, "1[] 1.1[0]")
		})
	}
}

func TestWhoTakesOutAJobThatHasEnded(t *testing.T) {
	for name, test := range map[string]struct {
		failure string
		before  func(first, next *Member)
		byNext  bool
	}{
		"the next job":                  {"", func(_, _ *Member) {}, true},
		"itself, after a failure":       {"failed", func(_, _ *Member) {}, false},
		"itself, if the next is ending": {"", func(_, next *Member) { next.mark(ended) }, false},
		"itself, if the next is deaf":   {"", func(_, next *Member) { _ = next.q.dir.Remove(bellName("2")) }, false},
		"itself, without its lease":     {"", func(first, _ *Member) { _ = first.q.dir.Remove(leaseName("1")) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			first, next := join(t, dir), join(t, dir)
			defer next.Close()
			first.Sync()
			test.before(first, next)
			first.Withdraw(test.failure)
			s, err := first.q.Peek()
			if check(t, err); (s.Job("1") != nil) != test.byNext {
				t.Fatalf("the state is %s", s.Encode(0))
			}
			if test.byNext {
				if rung(t, next); !next.Job.Holds() || len(next.State.Jobs) != 1 {
					t.Fatalf("after one update the state is %s", next.State.Encode(0))
				}
			}
		})
	}
}

// An update passes over most entries that hold nothing, such as a sweep's.
func TestJobThatHoldsNothingTakesItselfOut(t *testing.T) {
	dir := t.TempDir()
	holder, head, last := join(t, dir), join(t, dir), join(t, dir)
	defer holder.Close()
	defer head.Close()
	last.Withdraw("")
	s, err := last.q.Peek()
	if check(t, err); s.Job("3") != nil {
		t.Errorf("the state is %s", s.Encode(0))
	}
}

func TestJobIsNotChargedForTheTimeAfterItsEnd(t *testing.T) {
	dir := t.TempDir()
	began, m := time.Now(), join(t, dir)
	defer m.Close()
	m.mark(ended | succeeded)
	ran := time.Since(began)
	time.Sleep(ran + 100*time.Millisecond) // the subject of the test, and no wait for an event
	s, err := m.q.Update(timeout, nil)
	if check(t, err); len(s.Recent) != 1 || s.Recent[0] > ran {
		t.Errorf("it ran for %v at most, and is remembered with %v", ran, s.Recent)
	}
}

func TestEntryOfAnEarlierAttemptIsNotBelieved(t *testing.T) {
	dir := t.TempDir()
	m := join(t, dir)
	defer m.Close()
	_, err := openPool(t, dir).Update(timeout, func(tx *Tx) error {
		tx.Job("1").Task.Started--
		tx.Job("1").GPUs = []string{"1"}
		return nil
	})
	check(t, err)
	m.Sync()
	expect(t, dir, "1[0]")
}

func TestInheritedLeaseKeepsTheClaimUntilTheEndIsRecorded(t *testing.T) {
	for name, test := range map[string]struct {
		end  func(*Member)
		want string
	}{
		"killed":   {(*Member).Close, "1[0]"},
		"recorded": {func(m *Member) { m.Withdraw("") }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			m := join(t, dir)
			inherited, err := unix.FcntlInt(uintptr(m.Lease()), unix.F_DUPFD_CLOEXEC, 0)
			check(t, err)
			test.end(m)
			expect(t, dir, test.want)
			unix.Close(inherited)
			expect(t, dir, "")
		})
	}
}

func TestTasksLeaseOutlastsItsKeepersDoorbell(t *testing.T) {
	for name, replaceBell := range map[string]func(t *testing.T, dir string, keeper *Member){
		"it is removed": func(t *testing.T, dir string, keeper *Member) {
			check(t, os.Remove(dir+"/"+bellName(keeper.Job.Key)))
			keeper.Sync()
		},
		"it still answers as the job is adopted": func(t *testing.T, dir string, keeper *Member) {
			heir := openPool(t, dir).Adopt(keeper.Job, func(Request) {})
			defer heir.Close()
			if heir.filesGone() {
				t.Error("the new keeper has no doorbell")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			keeper := join(t, dir)
			inherited, err := unix.FcntlInt(uintptr(keeper.Lease()), unix.F_DUPFD_CLOEXEC, 0)
			check(t, err)
			defer unix.Close(inherited)
			replaceBell(t, dir, keeper)
			keeper.Close() // as if killed
			expect(t, dir, "1[0]")
		})
	}
}

func TestTaggedProcessKeepsTheClaimWithoutTheLease(t *testing.T) {
	dir := t.TempDir()
	m := join(t, dir)
	task := exec.Command("/bin/sh", "-c", "echo; read line")
	task.Env = []string{TagVariable + "=" + m.Job.Tag()}
	in, inErr := task.StdinPipe()
	out, outErr := task.StdoutPipe()
	check(t, errors.Join(inErr, outErr, task.Start()))
	defer in.Close()
	_, err := out.Read(make([]byte, 1))
	check(t, err)
	m.Close()
	expect(t, dir, "1[0]")
	_, _ = in.Close(), task.Wait()
	expect(t, dir, "")
}

func TestJobThatEndsUnderAStuckLockIsFreedAllTheSame(t *testing.T) {
	dir := t.TempDir()
	m := join(t, dir)
	_, err := openPool(t, dir).Update(timeout, func(*Tx) error {
		m.Leave(LineOf(m.State, m.Job, history.Succeeded, ""))
		return nil
	})
	check(t, err)
	expect(t, dir, "")
	if record, _ := m.q.Ended("1"); record.State != history.Succeeded {
		t.Errorf("it is recorded as %q", record.State)
	}
}

// After the loss of the directory a newcomer can get the id of a job that still runs.
func TestJobGivesBackOnlyItsOwnClaim(t *testing.T) {
	dir := t.TempDir()
	old := join(t, dir)
	check(t, os.RemoveAll(dir))
	namesake := join(t, dir)
	defer namesake.Close()
	old.Withdraw("")
	expect(t, dir, "1[]") // it has been waiting for the other
}

func TestRequestsSayWhoAsks(t *testing.T) {
	dir := t.TempDir()
	m, asker := join(t, dir), openPool(t, dir)
	served := make(chan struct{})
	go func() {
		defer close(served)
		request := <-requests
		request.Reply(fmt.Sprint(request.UID, " ", request.Verb, " ", *request.Priority, "\x1b"), nil)
		(<-requests).Reply("", errors.New(strings.Repeat("no", 1<<20)))
	}()
	reply, err := asker.Ask("1", job.Action{Verb: job.VerbAmend, Priority: new(7)}, timeout)
	if err != nil || !strings.HasPrefix(reply, fmt.Sprint(os.Geteuid(), " amend 7")) || strings.Contains(reply, "\x1b") {
		t.Errorf("got %q, %v", reply, err)
	}
	if _, err = asker.Ask("1", job.Action{Verb: job.VerbSkip, Runs: make([]int64, packetSize)}, timeout); err == nil ||
		len(err.Error()) > packetSize {
		t.Errorf("got %.20v, want a refusal of one packet", err)
	}
	<-served
	if _, err = asker.Ask("1", job.Action{Verb: job.VerbCancel}, time.Millisecond); !errors.Is(err, ErrNoAnswer) {
		t.Errorf("got %v from a keeper that is busy", err)
	}
	m.Close()
	if _, err = asker.Ask("1", job.Action{Verb: job.VerbCancel}, timeout); !errors.Is(err, ErrNoKeeper) {
		t.Errorf("got %v from a keeper that is gone", err)
	}
}

// FuzzUpdate puts a stranger's state under a running job, which must neither crash nor drop out.
func FuzzUpdate(f *testing.F) {
	for _, fields := range []string{
		`"declared":2,"watcher":"7","deputy":"7","head":"7","missing":["9"],"jobs":[{"id":"7","num":1,"sweep":{"left":2}},{"id":"7.1","num":1,"phase":"offered","gpus":["1"]}]`,
		`"legacy_size":3,"policy_gpus":["1"],"gpus":[{"index":-1,"uuid":"GPU-a","sampled":1}],"jobs":[{"id":"5","phase":"reserved","limit":1,"gpus":["0"],"usage":{"measured":1}}]`,
		`"jobs":[{"id":"1","at":@,"num":1,"phase":"paused","yielded":true,"parent":"1","over":["1"]},{"id":"1","phase":"running","task":{"pid":-1,"session":1}}]`,
		`"legacy_size":-1`,
	} {
		f.Add(fields)
	}
	f.Fuzz(func(t *testing.T, fields string) {
		dir := t.TempDir()
		m := join(t, dir)
		defer func() { _, _ = m.q.dir.Close(), m.q.file.Close() }()
		text := fmt.Sprintf(`{"version":1,"boot":%q,%s}`, proc.BootID(),
			strings.ReplaceAll(fields, "@", fmt.Sprint(int64(m.Job.At))))
		if _, err := state.Decode([]byte(text)); errors.As(err, new(*state.NewerError)) {
			m.Close()
			return
		}
		check(t, os.WriteFile(dir+"/"+stateName, []byte(text), 0o644))
		m.Change(func(*Tx, *state.Job) {})
		if m.Behind() || m.State.Job(m.Job.Key) == nil {
			t.Errorf("the job is not in %s", m.State.Encode(0))
		}
		_, err := m.q.Snapshot()
		check(t, err)
		m.Leave(LineOf(m.State, m.Job, history.Succeeded, ""))
	})
}
