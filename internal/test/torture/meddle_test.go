package torture

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A meddling is what its owner does to a job that is under way.
type meddling string

const (
	cancelWaiting meddling = "cancel early"
	cancelRunning meddling = "cancel"
	pause         meddling = "pause"
	borrow        meddling = "borrow"
	race          meddling = "race"
)

func (j *job) meddleWith(random *rand.Rand) {
	choices := []meddling{cancelWaiting, cancelRunning, race}
	if j.runs == 1 {
		choices = append(choices, pause)
	}
	if j.runs == 1 && j.num > 0 && j.share == quarters {
		choices = append(choices, borrow, borrow)
	}
	j.meddling = choices[random.IntN(len(choices))]
	j.detached = j.detached || j.meddling == race || random.IntN(3) == 0 // so that --restore could bring it back
	j.retry = max(j.retry, random.IntN(2))
}

func (m *machine) beganFile(j *job) string { return m.bed.Path(".tmp/" + j.name()) }

// meddle does it, and returns once the job cannot be left paused. Its submitter closes ended.
func (m *machine) meddle(j *job, ended <-chan struct{}) {
	hasEnded := func(within time.Duration) bool {
		select {
		case <-ended:
			return true
		case <-time.After(within):
			return false
		}
	}
	letGo := func() { _ = os.WriteFile(m.beganFile(j)+metSuffix, nil, 0o600) } // it goes by itself in the end
	defer letGo()
	for ready := false; !ready; ready = j.meddling == cancelWaiting && m.isQueued(j) || os.Remove(m.beganFile(j)) == nil {
		if hasEnded(5 * time.Millisecond) {
			return
		}
	}
	if j.job%3 == 0 {
		select {
		case m.targets <- j:
		default:
		}
	}
	switch j.meddling {
	case cancelWaiting, cancelRunning:
		time.AfterFunc(100*time.Millisecond, letGo) // --cancel waits for a stubborn task
		m.cancel(j)
		return
	case race:
		for j.id.Load() == 0 {
			if hasEnded(time.Millisecond) {
				return
			}
		}
		time.AfterFunc(rand.N(40*time.Millisecond), letGo) // so that its own end is in the race too
		m.race(j, hasEnded)
		return
	case pause:
		m.try("pause", m.gpurun(j.user, "--pause", j.name()))
	case borrow:
		borrower := task{manner: borrowing, job: j.job, num: j.num, ms: 5}
		m.try("borrow", m.marked(j, append([]string{"--borrow", j.name()}, borrower.args("0")...)...))
	}
	letGo()
	// A --resume is refused while the job gives way, and a killed keeper thaws nothing.
	for pending := j.meddling == pause; !hasEnded(20*time.Millisecond) || j.hit() && m.isQueued(j); {
		if pending || j.hit() {
			pending = !m.try("resume", m.gpurun(j.user, "--resume", j.name()))
		}
		if j.hit() {
			m.signalJob(j, "task", unix.SIGCONT) // its keeper may not have written down its pid
		}
		if pending || j.hit() {
			time.Sleep(200 * time.Millisecond)
		}
	}
}

// race gives all commands at about the same time, and then sees the job and any rerun to their ends.
func (m *machine) race(j *job, hasEnded func(within time.Duration) bool) {
	var cancelled bool
	var rerun int64
	var racing sync.WaitGroup
	for _, command := range []func(){
		func() { cancelled = m.cancel(j) },
		func() { m.restore(j.user) },
		func() { rerun = m.rerun(j) },
		func() { m.try("amend", m.gpurun(j.user, "--amend", j.handle(), "-t", "1h")) },
		func() { m.try("pause", m.gpurun(j.user, "--pause", j.handle())) },
	} {
		racing.Go(func() {
			time.Sleep(rand.N(30 * time.Millisecond))
			command()
		})
	}
	racing.Wait()
	m.count("races")
	for !cancelled && !hasEnded(200*time.Millisecond) { // it may have been left paused
		cancelled = m.cancel(j)
	}
	if rerun != 0 {
		_, _, _ = m.follow(j, strconv.FormatInt(rerun, 10)) // the history is checked
	}
}

func (m *machine) rerun(j *job) (id int64) {
	words, _ := m.hear("rerun", m.marked(j, "--rerun", j.handle()))
	return idIn(words)
}

func (m *machine) cancel(j *job) bool {
	j.cancelled.Store(true)
	if !m.try("cancel", m.gpurun(j.user, "--cancel", j.handle())) {
		return false
	}
	if j.runs > 1 {
		m.try("wait", m.gpurun(j.user, "--wait", j.handle())) // a run may not have heard yet
	}
	j.markOver()
	return true
}

func (m *machine) isQueued(j *job) bool {
	state, _ := os.ReadFile(m.bed.Path("pool/state.json"))
	return strings.Contains(string(state), strconv.Quote(j.name()))
}

func (m *machine) restore(user int) { m.try("restore", m.gpurun(user, "--restore")) }

// try counts a command that succeeds. It may be refused, since jobs end as they please.
func (m *machine) try(kind string, cmd *exec.Cmd) bool {
	_, ok := m.hear(kind, cmd)
	return ok
}

func (m *machine) hear(kind string, cmd *exec.Cmd) (words string, ok bool) {
	code, words, err := inFile(cmd)
	if err != nil || strings.Contains(words, "goroutine ") {
		m.fault(fmt.Sprintf("%v has crashed: %v\n%s", cmd.Args, err, words))
	}
	if code == 0 {
		m.count("command: " + kind)
	}
	return words, code == 0
}
