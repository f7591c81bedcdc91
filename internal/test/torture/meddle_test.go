package torture

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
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
)

func (j *job) meddleWith(random *rand.Rand) {
	choices := []meddling{cancelWaiting, cancelRunning}
	if j.runs == 1 {
		choices = append(choices, pause)
	}
	if j.runs == 1 && j.num > 0 && j.share == quarters {
		choices = append(choices, borrow, borrow)
	}
	j.meddling = choices[random.IntN(len(choices))]
	j.detached = j.detached || random.IntN(3) == 0 // so that --restore could bring it back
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

func (m *machine) cancel(j *job) {
	j.cancelled.Store(true)
	if !m.try("cancel", m.gpurun(j.user, "--cancel", j.name())) {
		return
	}
	if j.runs > 1 {
		m.try("wait", m.gpurun(j.user, "--wait", j.name())) // a runner may not have heard yet
	}
	j.markOver()
}

func (m *machine) isQueued(j *job) bool {
	state, _ := os.ReadFile(m.bed.Path("pool/state.json"))
	return strings.Contains(string(state), strconv.Quote(j.name()))
}

func (m *machine) restore(user int) { m.try("restore", m.gpurun(user, "--restore")) }

// try counts a command that succeeds. It may be refused, since jobs end as they please.
func (m *machine) try(kind string, cmd *exec.Cmd) bool {
	code, words, err := inFile(cmd)
	if err != nil || strings.Contains(words, "goroutine ") {
		m.fault(fmt.Sprintf("%v has crashed: %v\n%s", cmd.Args, err, words))
	}
	if code == 0 {
		m.count(kind)
	}
	return code == 0
}
