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

	"golang.org/x/sys/unix"
)

// jobVariable marks the processes of one submission.
const jobVariable = "TORTURE_JOB"

// A job is one submission, drawn from the seed and its number.
type job struct {
	task
	user, runs, priority            int // runs is above 1 for a sweep
	force                           int // a GPU, or -1
	preemptible, detached, terminal bool

	hit atomic.Bool // one of its processes got SIGKILL or SIGTERM
}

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
	if percent(8) {
		j.runs, j.code = 2+random.IntN(10), 0
	}
	// A child that is pre-empted after its parent has exited is not run again.
	if j.preemptible = j.manner != escaping && percent(12); j.preemptible {
		j.ms += 10
	}
	j.detached, j.terminal = percent(5), percent(12)
	return j
}

func (j *job) args() []string {
	args := []string{"--name", "j" + strconv.Itoa(j.job), "-n", strconv.Itoa(j.num), "-P", strconv.Itoa(j.priority)}
	for _, option := range []struct {
		wanted bool
		text   string
	}{
		{j.share < quarters && j.num > 0, fmt.Sprintf("--mem=%d%%", j.share*100/quarters)},
		{j.force >= 0, fmt.Sprintf("--force=%d", j.force)},
		{j.runs > 1, fmt.Sprintf("--each=run=0..%d", j.runs-1)},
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
	return fmt.Sprintf("`gpurun %s` (user %d, terminal %v)", strings.Join(j.args(), " "), j.user, j.terminal)
}

// submit runs the job to its end, and returns its exit code and what gpurun said.
func (m *machine) submit(j *job) (code int, words string, err error) {
	cmd := m.gpurun(j.user, j.args()...)
	cmd.Env = append(cmd.Env, jobVariable+"="+strconv.Itoa(j.job))
	if j.terminal && !j.detached {
		return onTerminal(cmd)
	}
	code, words, err = inFile(cmd)
	if !j.detached || code != 0 {
		return code, words, err
	}
	for line := range strings.Lines(words) {
		if id, notID := strconv.Atoi(strings.TrimSpace(line)); notID == nil {
			return inFile(m.gpurun(j.user, "--wait", strconv.Itoa(id)))
		}
	}
	return code, words, fmt.Errorf("it printed no id")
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
