package torture

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/proc"
)

// The test binary is the task when it is run under this name.
const taskName = "torture-task"

// The files that tasks write, in the Bed.
const (
	journalName    = "journal"
	violationsName = "violations"
)

// beganVariable names a file that the task makes, for an owner who waits to meddle.
// The task then lingers until there is a file of that name with metSuffix.
const beganVariable, metSuffix = "TORTURE_BEGAN", ".met"

// A card's file has a byte for each quarter of its memory, and one more that
// is locked while a task picks its quarters.
const quarters = 4

// A manner is how a task makes itself hard to keep track of.
type manner string

const (
	plain    manner = "plain"
	stubborn manner = "stubborn" // it ignores the stop signal, and outlives its keeper
	escaping manner = "escaping" // it leaves the work to an escaped child
	escaped  manner = "escaped"  // stubborn, in a new session and without the tag: only the lease shows it
	closing  manner = "closing"  // stubborn, and it closes the lease: only /proc shows it

	borrowing manner = "borrowing" // it is no job of its own, and runs on that job's GPUs
)

type task struct {
	manner                                 manner
	job, run, num, share, ms, code, keeper int
}

func (t task) args(run string) []string {
	numbers := fmt.Sprint(t.job, " ", run, " ", t.num, t.share, t.ms, t.code, t.keeper)
	return append([]string{taskName, string(t.manner)}, strings.Fields(numbers)...)
}

func runTask() int {
	var t task
	if _, err := fmt.Sscan(strings.Join(os.Args[1:], " "), &t.manner, &t.job, &t.run, &t.num, &t.share, &t.ms, &t.code, &t.keeper); err != nil {
		t.violation("its arguments were changed: %v", err)
	}
	if t.manner == borrowing {
		return t.borrow()
	}
	if t.manner != plain {
		signal.Ignore(unix.SIGTERM, unix.SIGHUP)
	}
	if t.manner != escaped {
		t.keeper = os.Getppid()
		t.note(started)
	}
	if t.manner == escaping {
		t.escape()
		t.note(left)
		return t.code
	}
	for _, device := range t.devices() {
		t.occupy(device)
	}
	if began := os.Getenv(beganVariable); began != "" {
		_ = os.WriteFile(began, nil, 0o600) // without it, the job is only left in peace
		for i := 0; i < 200 && unix.Access(began+metSuffix, unix.F_OK) != nil; i++ {
			time.Sleep(5 * time.Millisecond)
		}
	}
	if t.manner == closing {
		closeLease()
	}
	time.Sleep(time.Duration(t.ms) * time.Millisecond)
	if keeper, err := proc.Read(t.keeper); t.manner != plain && (err != nil || keeper.Dying() || os.Getppid() == 1) {
		time.Sleep(150 * time.Millisecond) // long enough for the GPU to be handed on, if it wrongly is
	}
	t.note(finished)
	return t.code
}

func (t task) devices() []string {
	devices := strings.FieldsFunc(os.Getenv("CUDA_VISIBLE_DEVICES"), func(r rune) bool { return r == ',' })
	if len(slices.Compact(slices.Sorted(slices.Values(devices)))) != t.num {
		t.violation("it asked for %d GPUs and got %q", t.num, devices)
	}
	return devices
}

// borrow takes no lock, since its frozen lender has them. Nobody else may, before or after.
func (t task) borrow() int {
	for range 2 {
		for _, device := range t.devices() {
			card, request := t.openCard(device), unix.Flock_t{Type: unix.F_WRLCK, Len: quarters}
			if err := unix.FcntlFlock(uintptr(card), unix.F_GETLK, &request); err != nil || request.Type == unix.F_UNLCK {
				continue
			}
			pid := int(request.Pid)
			owner, args := proc.Getenv(pid, jobVariable), proc.Args(pid)
			if holder, err := proc.Read(pid); err == nil && !holder.Dying() && owner != "" && owner != strconv.Itoa(t.job) {
				t.violation("it has borrowed GPU %s, which pid %d is on: %s", device, pid, args)
			}
		}
		time.Sleep(time.Duration(t.ms) * time.Millisecond)
	}
	return 0
}

func (t task) openCard(device string) int {
	card, err := unix.Open(inBed("gpu"+device), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		t.violation("it got GPU %s: %v", device, err)
	}
	return card
}

func (t task) escape() {
	t.manner = escaped
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, queue.TagVariable+"=") })
	attr := &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: true}}
	if _, err := syscall.ForkExec("/proc/self/exe", t.args(strconv.Itoa(t.run)), attr); err != nil {
		t.violation("cannot start a child: %v", err)
	}
}

// closeLease does so only once other users can learn the task's pid. Until
// then, nothing but the driver could tell them of it.
func closeLease() {
	for range 20 {
		state, _ := os.ReadFile(os.Getenv("GPURUN_DIR") + "/state.json")
		if strings.Contains(string(state), fmt.Sprintf(`"pid":%d,`, os.Getpid())) {
			proc.CloseInherited()
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// occupy locks the task's share of a card until it exits. These are POSIX
// locks, because they name their holder.
func (t task) occupy(device string) {
	card := t.openCard(device)
	lock := func(command int, kind int16, at int) (holder int, err error) {
		request := unix.Flock_t{Type: kind, Start: int64(at), Len: 1}
		for err = unix.EINTR; err == unix.EINTR; { //nolint:errorlint // a bare errno
			err = unix.FcntlFlock(uintptr(card), command, &request)
		}
		return int(request.Pid), err
	}
	if _, err := lock(unix.F_SETLKW, unix.F_WRLCK, quarters); err != nil {
		t.violation("cannot lock the file of GPU %s: %v", device, err)
	}
	for got, others := 0, []string{}; got < t.share; got, others = 0, nil {
		for quarter := 0; quarter < quarters && got < t.share; quarter++ {
			if _, err := lock(unix.F_SETLK, unix.F_WRLCK, quarter); err == nil {
				got++
				continue
			}
			pid, _ := lock(unix.F_GETLK, unix.F_WRLCK, quarter)
			if holder, err := proc.Read(pid); err == nil && !holder.Dying() {
				others = append(others, fmt.Sprintf("pid %d (%s)", pid, strings.Join(proc.Args(pid), " ")))
			}
		}
		if got == t.share {
			break
		}
		if len(others)+t.share > quarters {
			t.violation("GPU %s is booked twice: it needs %d of 4 quarters, and %d are held by %s",
				device, t.share, len(others), strings.Join(slices.Compact(others), ", "))
		}
		time.Sleep(time.Millisecond) // a process that has exited is still closing its files
	}
	_, _ = lock(unix.F_SETLK, unix.F_UNLCK, quarters)
}

const (
	started  = "started"
	resumed  = "resumed" // it started, and was told that it has run before
	left     = "left"    // it exits, and leaves the work to a child
	finished = "finished"
)

// note dates its line by the start of the process, which no signal can put off.
func (t task) note(event string) {
	if event == started && os.Getenv("GPURUN_RESUME") != "" {
		event = resumed
	}
	self, err := proc.Read(os.Getpid())
	if err != nil {
		t.violation("cannot read its own start: %v", err)
	}
	id, _, _ := strings.Cut(os.Getenv("GPURUN_JOB_ID"), ".")
	appendLine(journalName, fmt.Sprintln(event, t.job, t.run, self.Start, id))
}

func (t task) violation(format string, args ...any) {
	appendLine(violationsName,
		fmt.Sprintf("job %s (%s): %s\n", os.Getenv("GPURUN_JOB_ID"), strings.Join(os.Args, " "), fmt.Sprintf(format, args...)))
	os.Exit(99)
}

func inBed(name string) string { return os.Getenv("TESTBED") + "/" + name }

func appendLine(name, line string) {
	file, err := unix.Open(inBed(name), unix.O_WRONLY|unix.O_APPEND|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(file, []byte(line))
	}
	if err != nil {
		panic(err)
	}
}
