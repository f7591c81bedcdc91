package torture

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// A process is one of a job's.
type process struct {
	proc.Process
	job           *job
	role, program string
}

var roles = []string{"front", "keeper", "waiter", "sweeper", "supervisor", "task"}

const supervisorName = "job-supervisor"

func (m *machine) owns(pid int) bool { return proc.Getenv(pid, "TESTBED") == m.bed.Dir }

// identify returns false for any process that this machine's jobs did not start.
func (m *machine) identify(pid int) (process, bool) {
	if !m.owns(pid) || isOnlyForked(pid) {
		return process{}, false
	}
	number, err := strconv.Atoi(proc.Getenv(pid, jobVariable))
	p, readErr := proc.Read(pid)
	args := proc.Args(pid)
	if err != nil || readErr != nil || len(args) == 0 {
		return process{}, false
	}
	found := process{Process: p, job: m.job(number), role: "waiter", program: args[0]}
	isKept := func(p proc.Process) bool {
		return p.Name == supervisorName || slices.Index(proc.Args(p.PID), taskName) == 0
	}
	switch j := found.job; {
	case args[0] == taskName:
		found.role = "task"
	case args[0] == "gpurun-probe":
		found.role = "probe"
	case args[0] == supervisorName:
		found.role = "supervisor"
	case p.Parent == os.Getpid() && (j.terminal || j.detached):
		found.role = "front"
	case j.runs > 1:
		found.role = "sweeper"
	case slices.ContainsFunc(proc.Children(pid), isKept):
		found.role = "keeper"
	}
	return found, true
}

// isOnlyForked picks a child that has yet to run its own program, and so looks like its parent.
func isOnlyForked(pid int) bool {
	const flagsField, forkedWithoutExec = 6, 0x40
	stat, _ := proc.File(pid, "stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= flagsField {
		return false
	}
	flags, _ := strconv.Atoi(fields[flagsField])
	return flags&forkedWithoutExec != 0
}

func pids() (all []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			all = append(all, pid)
		}
	}
	return all
}

func (m *machine) live() (all []process) {
	for _, pid := range pids() {
		if p, ours := m.identify(pid); ours {
			all = append(all, p)
		}
	}
	return all
}

// signal reports whether the signal reached a live process.
func (p process) signal(sig unix.Signal) bool {
	return proc.Alive(p.PID, p.Start) && p.Signal(sig) == nil
}

func (m *machine) signalJob(j *job, role string, sig unix.Signal) {
	for _, p := range m.live() {
		if p.job == j && p.role == role {
			p.signal(sig)
		}
	}
}

// harass sends signals, removes files and fills the disk until done is closed. A signal for every
// few jobs leaves enough of them unhit on a machine of any speed. Losses come
// ever more rarely, because each may hold the queue up for seconds.
func (m *machine) harass(done <-chan struct{}) {
	random := rand.New(rand.NewPCG(m.seed, 1<<63))
	for sent, nextLoss, nextFill := int64(0), int64(50), int64(75); ; {
		var target *job
		select {
		case <-done:
			return
		case target = <-m.targets:
			time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
		case <-time.After(time.Duration(random.IntN(20_000)) * time.Microsecond):
		}
		if ended := m.ended.Load(); ended >= nextFill {
			m.fillDisk(time.Duration(50+random.IntN(250)) * time.Millisecond)
			nextFill = ended + min(ended, 500)
		}
		if ended := m.ended.Load(); ended >= nextLoss && !m.full.Load() {
			if m.loseFiles(random) {
				nextLoss = ended + min(ended, 1000)
			}
			continue
		}
		if target == nil && sent*5 > m.ended.Load() {
			continue
		}
		role := roles[random.IntN(len(roles))]
		if target != nil || random.IntN(3) == 0 {
			role = []string{"keeper", "supervisor"}[random.IntN(2)] // the most is at stake there, and they are the hardest to catch
		}
		if target != nil && target.runs > 1 && role == "keeper" {
			role = "sweeper"
		}
		sig := []unix.Signal{unix.SIGKILL, unix.SIGKILL, unix.SIGTERM, unix.SIGSTOP}[random.IntN(4)]
		pause := time.Duration(random.IntN(100)) * time.Millisecond
		if random.IntN(200) == 0 {
			pause = 4 * time.Second // longer than an offer stands, or anybody waits for the lock
		}
		all := pids()
		random.Shuffle(len(all), func(a, b int) { all[a], all[b] = all[b], all[a] })
		if target == nil && random.IntN(8) == 0 {
			if slices.ContainsFunc(all, func(pid int) bool { return m.stall(pid, random) }) {
				sent++
			}
			continue
		}
		if slices.ContainsFunc(all, func(pid int) bool { return m.strike(pid, target, role, sig, pause) }) {
			sent++
		}
	}
}

// strike signals the process if it has this role, in the target if there is one.
func (m *machine) strike(pid int, target *job, role string, sig unix.Signal, pause time.Duration) bool {
	p, ours := m.identify(pid)
	if !ours || p.role != role || target != nil && p.job != target || p.job.bereft.Load() && sig != unix.SIGSTOP {
		return false
	}
	if !m.send(p, sig) {
		return false
	}
	if sig == unix.SIGSTOP {
		time.AfterFunc(pause, func() { p.signal(unix.SIGCONT) })
	}
	// Chance alone would hardly ever kill both.
	if sig == unix.SIGKILL && role == "supervisor" && pause%(3*time.Millisecond) == 0 {
		if keeper, ours := m.identify(p.Parent); ours {
			m.send(keeper, sig)
		}
	}
	return true
}

func (m *machine) send(p process, sig unix.Signal) bool {
	if sig != unix.SIGSTOP {
		p.job.hits.Add(1)
	}
	switch {
	case sig != unix.SIGSTOP && p.role == "task":
		p.job.taskHits.Add(1)
	case sig == unix.SIGKILL:
		p.job.kills.Add(1)
	}
	if !p.signal(sig) {
		return false
	}
	m.count("signals")
	m.count("signals: " + unix.SignalName(sig) + " to a " + p.role)
	return true
}
