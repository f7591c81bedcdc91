package torture

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/pool/queue"
)

// jobVariable marks the processes of one submission.
const jobVariable = "TORTURE_JOB"

// A job is one submission, drawn from the seed and its number.
type job struct {
	task
	user, runs, priority, retry     int // runs is above 1 for a sweep
	force                           int // a GPU, or -1
	preemptible, detached, terminal bool
	meddling                        meddling

	id atomic.Int64 // if it is detached, and its submission has got as far as to say

	hits      atomic.Int64 // how often its processes got SIGKILL or SIGTERM
	kills     atomic.Int64 // of those, SIGKILL to one of gpurun's
	taskHits  atomic.Int64 // and any to the task
	bereft    atomic.Bool  // files were removed while it was under way
	cancelled atomic.Bool  // its owner has tried to
	refused   atomic.Bool  // for want of room, before it was taken
	over      atomic.Int64 // when gpurun first said that it was cancelled or had ended, in ticks
}

func (j *job) hit() bool { return j.hits.Load() > 0 }

// spared reports whether the job must run as if it were alone.
func (j *job) spared() bool { return !j.hit() && !j.cancelled.Load() }

// unharmed also holds after one kill, from which a detached job must recover in full.
func (j *job) unharmed() bool {
	killedOnce := j.hits.Load() == 1 && j.kills.Load() == 1
	return j.spared() || killedOnce && j.id.Load() != 0 && !j.cancelled.Load() && !j.bereft.Load()
}

// unconfirmed reports whether a detached job was killed before its submission could give an id.
func (j *job) unconfirmed() bool { return j.detached && j.id.Load() == 0 && j.hit() }

// handle names the job to gpurun. A rerun has its name too.
func (j *job) handle() string {
	if id := j.id.Load(); id != 0 {
		return strconv.FormatInt(id, 10)
	}
	return j.name()
}

func (j *job) name() string { return "j" + strconv.Itoa(j.job) }

func (j *job) markOver() { j.over.CompareAndSwap(0, ticks()) }

// ticks is the clock by which /proc dates the start of a process.
func ticks() int64 { return int64(time.Duration(queue.Now()) / (10 * time.Millisecond)) }

func newJob(seed uint64, number int) *job {
	random := rand.New(rand.NewPCG(seed, uint64(number)))
	percent := func(n int) bool { return random.IntN(100) < n }
	pick := func(from ...int) int { return from[random.IntN(len(from))] }
	j := &job{user: random.IntN(users), runs: 1, priority: pick(0, 0, 0, 0, 0, 0, 0, 1), force: -1}
	j.task = task{
		job: number, num: pick(0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 4), share: pick(4, 4, 4, 4, 4, 1, 1, 2, 3),
		ms: pick(0, 0, 0, 0, 1, 2, 5, 20), code: pick(0, 0, 0, 7),
		manner: []manner{plain, plain, plain, plain, stubborn, escaping, escaping, closing}[random.IntN(8)],
	}
	switch {
	case percent(1):
		j.num = gpus
	case j.num == 1 && percent(10):
		j.force = random.IntN(gpus)
	}
	if percent(10) {
		j.runs, j.code = 2+random.IntN(30), 0
	}
	// A child that is pre-empted after its parent has exited is not run again.
	if j.preemptible = j.manner != escaping && percent(12); j.preemptible {
		j.ms += 10
	}
	j.detached, j.terminal = percent(15), percent(12)
	if percent(10) {
		j.retry = 1 + random.IntN(2)
	}
	if percent(10) {
		j.meddleWith(random)
	}
	return j
}

func (j *job) args() []string {
	args := []string{"--name", j.name(), "-n", strconv.Itoa(j.num), "-P", strconv.Itoa(j.priority)}
	for _, option := range []struct {
		wanted bool
		text   string
	}{
		{j.share < quarters && j.num > 0, fmt.Sprintf("--mem=%d%%", j.share*100/quarters)},
		{j.force >= 0, fmt.Sprintf("--force=%d", j.force)},
		{j.runs > 1, fmt.Sprintf("--each=run=0..%d", j.runs-1)},
		{j.retry > 0, fmt.Sprintf("--retry=%d", j.retry)},
		{j.preemptible, "--preemptible"},
		{j.detached, "--detach"},
	} {
		if option.wanted {
			args = append(args, option.text)
		}
	}
	if j.runs > 1 {
		return append(args, j.task.args("{run}")...)
	}
	return append(args, j.task.args("0")...)
}

func (j *job) String() string {
	return fmt.Sprintf("`gpurun %s` (user %d, terminal %v, meddling %q, hits %d, kills %d, task hits %d, bereft %v, "+
		"refused %v, id %d)",
		strings.Join(j.args(), " "), j.user, j.terminal, j.meddling, j.hits.Load(), j.kills.Load(), j.taskHits.Load(),
		j.bereft.Load(), j.refused.Load(), j.id.Load())
}

// submit runs the job to its end, and returns its exit code and what gpurun said.
func (m *machine) submit(j *job) (code int, words string, err error) {
	cmd := m.marked(j, j.args()...)
	if j.meddling != "" {
		cmd.Env = append(cmd.Env, beganVariable+"="+m.beganFile(j))
	}
	if j.terminal && !j.detached {
		return onTerminal(cmd)
	}
	code, words, err = inFile(cmd)
	if !j.detached || code != 0 {
		return code, words, err
	}
	j.id.Store(idIn(words))
	if j.id.Load() == 0 {
		return code, words, fmt.Errorf("it printed no id")
	}
	return m.follow(j, j.handle())
}

func idIn(words string) int64 {
	for line := range strings.Lines(words) {
		if id, err := strconv.ParseInt(strings.TrimSpace(line), 10, 64); err == nil {
			return id
		}
	}
	return 0
}

// marked is a gpurun command whose processes count as the job's.
func (m *machine) marked(j *job, args ...string) *exec.Cmd {
	cmd := m.gpurun(j.user, args...)
	cmd.Env = append(cmd.Env, jobVariable+"="+strconv.Itoa(j.job))
	return cmd
}

// follow waits for a detached job, and restores it if it has been cut off.
func (m *machine) follow(j *job, id string) (code int, words string, err error) {
	for range 3 {
		if code, words, err = inFile(m.gpurun(j.user, "--wait", id)); err != nil || code == j.code ||
			!j.hit() && !j.bereft.Load() {
			break
		}
		m.restore(j.user)
	}
	return code, words, err
}

// inFile uses no pipe, which the processes that are left behind would keep open.
func inFile(cmd *exec.Cmd) (code int, words string, err error) {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, "", err
	}
	output := os.NewFile(uintptr(fd), "output")
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, "", err
	}
	text, err := io.ReadAll(io.NewSectionReader(output, 0, 1<<20))
	return cmd.ProcessState.ExitCode(), string(text), err
}

func onTerminal(cmd *exec.Cmd) (code int, words string, err error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0, "", err
	}
	master := os.NewFile(uintptr(fd), "master")
	defer master.Close()
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	}
	if err != nil {
		return 0, "", err
	}
	slave, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return 0, "", err
	}
	if user := cmd.SysProcAttr.Credential; user != nil {
		err = slave.Chown(int(user.Uid), -1)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = slave, slave, slave, true
	if err == nil {
		err = cmd.Start()
	}
	if slave.Close(); err != nil {
		return 0, "", err
	}
	text, _ := io.ReadAll(master) // it ends in EIO
	_ = cmd.Wait()                // the exit code tells
	return cmd.ProcessState.ExitCode(), string(text), nil
}
