package stop

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/sys/proc"
)

// facts are what can be seen of one process.
type facts struct {
	python      bool
	signal      syscall.Signal // its own: SIGINT for Python that handles only that, and otherwise the request's
	saver       bool           // it catches its own signal
	catchesStop bool           // it catches the request's
	onGPU       bool

	worker     bool // of a DataLoader
	library    bool // a library has started it on its parent's behalf
	forkServer bool
	supervisor bool // a gpurun or a relay, which answers for what is under it
	relay      bool

	multiprocessing bool   // a Python's fork, or a child that it has spawned
	unbegun         bool   // such a child that has done no work yet, and may be about to name itself a worker
	script          string // the file or module that Python runs
	rank            string // its LOCAL_RANK

	input   string
	outputs []string
}

func (r *Request) examine(p proc.Process) facts {
	signals := proc.SignalsOf(p.PID)
	f := facts{
		python: isPython(p), signal: r.Signal, catchesStop: signals.Catches(r.Signal),
		worker: isWorker(p), supervisor: strings.HasPrefix(p.Name, "gpurun"),
		input: proc.Link(p.PID, "fd/0"), outputs: []string{proc.Link(p.PID, "fd/1"), proc.Link(p.PID, "fd/2")},
	}
	if r.Relays != nil && r.Relays(p.PID) {
		f.relay, f.supervisor = true, true
	}
	f.library = f.worker || slices.Contains([]string{"torch_shm_manag", "wandb-core", "wandb-service"}, p.Name)
	if f.python {
		f.examinePython(p)
	}
	if f.python && !r.Exact && r.Signal == syscall.SIGTERM && !f.catchesStop && signals.Catches(syscall.SIGINT) {
		f.signal = syscall.SIGINT
	}
	f.saver = signals.Catches(f.signal)
	return f
}

func (f *facts) examinePython(p proc.Process) {
	args := proc.Args(p.PID)
	runs := func(text string) bool {
		return slices.ContainsFunc(args[:min(len(args), 8)], func(arg string) bool { return strings.Contains(arg, text) })
	}
	forked := slices.Equal(args, proc.Args(p.Parent))
	f.script, f.rank = scriptOf(args), proc.Getenv(p.PID, "LOCAL_RANK")
	// Lightning starts a rank with the very same arguments.
	forked = forked && f.rank == proc.Getenv(p.Parent, "LOCAL_RANK")
	f.forkServer = runs("from multiprocessing.forkserver ") && !forked
	f.library = f.library || f.forkServer || runs("from multiprocessing.resource_tracker ") || runs("_inductor/compile_worker/")
	f.multiprocessing = forked || runs("from multiprocessing.spawn ")
	isNew := p.CPU() < cpuToStart && p.Age() < 5*time.Second
	f.unbegun = f.multiprocessing && (isNew || isUnpickling(p, args))
}

// isPython goes by the executable, since a script gives its own name to the process.
// Of another user's, as in a container, only the arguments can be read.
func isPython(p proc.Process) bool {
	program := proc.Link(p.PID, "exe")
	if program == "" {
		program, _, _ = strings.Cut(strings.Join(proc.Args(p.PID), " "), " ")
	}
	return strings.HasPrefix(filepath.Base(program), "python")
}

// MayBePython guesses from a command whether it will run Python.
func MayBePython(args []string) bool {
	line := strings.Join(args, " ")
	return strings.Contains(line, "python") || strings.Contains(line, ".py")
}

func isWorker(p proc.Process) bool { return p.Name == "pt_data_worker" }

// scriptOf is the file or module among Python's arguments, or "".
func scriptOf(args []string) string {
	for i := 1; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "-c":
			return ""
		case arg == "-W" || arg == "-X":
			i++
		case !strings.HasPrefix(arg, "-"):
			return arg
		}
	}
	return ""
}

// sameScript allows for one path being relative, to a directory that the process may since have left.
func sameScript(a, b string) bool {
	if a == "" || b == "" {
		return false
	}
	a, b = filepath.Join("/", a), filepath.Join("/", b)
	return strings.HasSuffix(a, b) || strings.HasSuffix(b, a)
}

// isUnpickling reports whether a spawned child is still importing what it is to
// run. Until then the descriptor that its arguments name is a pipe from its parent.
func isUnpickling(p proc.Process, args []string) bool {
	_, rest, _ := strings.Cut(strings.Join(args, " "), "pipe_handle=")
	handle, _, _ := strings.Cut(rest, ")")
	pipe := proc.Link(p.PID, "fd/"+handle)
	return isPipe(pipe) && slices.Contains(proc.OpenFiles(p.Parent), pipe)
}

func isPipe(file string) bool { return strings.HasPrefix(file, "pipe:") }

// cpuToStart is more than a worker needs to take its name.
const cpuToStart = 100 * time.Millisecond

// whenTold gives a test of whether it can be told by now what a child of multiprocessing
// is. A rank of torch.multiprocessing.spawn and a worker that is still starting look alike.
// One that wants a core must first have had some, which on a loaded machine takes long.
func whenTold(p proc.Process, cpu time.Duration) func() bool {
	const while = 500 * time.Millisecond
	since := time.Now()
	return func() bool {
		now, err := proc.Read(p.PID)
		if err != nil || now.Dying() || isWorker(now) {
			return true
		}
		if now.Runnable() && now.CPU()-p.CPU() < cpu {
			since = time.Now()
		}
		return time.Since(since) >= while
	}
}

// collects reports whether a wrapper must run for the work under it to go on: it takes in
// the output of a saver there, or traces it as strace does.
func collects(wrapper *member, work []*member) bool {
	open := proc.OpenFiles(wrapper.PID)
	isCollected := func(output string) bool {
		switch {
		case slices.Contains(wrapper.outputs, output):
			return false
		case strings.HasPrefix(output, "/dev/pts/"):
			return slices.ContainsFunc(open, func(file string) bool { return strings.HasSuffix(file, "/ptmx") })
		default: // a file with a name keeps the output by itself
			unnamed := !strings.HasPrefix(output, "/") || strings.HasSuffix(output, " (deleted)")
			return output != "" && unnamed && slices.Contains(open, output)
		}
	}
	return slices.ContainsFunc(work, func(m *member) bool {
		return m.saver && slices.ContainsFunc(m.outputs, isCollected) || proc.Tracer(m.PID) == wrapper.PID
	})
}
