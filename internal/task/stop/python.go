package stop

import (
	"path/filepath"
	"slices"
	"strings"

	"gpurun/internal/sys/proc"
)

// A tree is a task's processes, parents first.
type tree []proc.Process

func (t tree) where(keep func(proc.Process) bool) []proc.Process {
	return slices.DeleteFunc(slices.Clone(t), func(p proc.Process) bool { return !keep(p) })
}

func (t tree) group(group int) []proc.Process {
	return t.where(func(p proc.Process) bool { return p.Group == group })
}

func (t tree) children(parent proc.Process) []proc.Process {
	return t.where(func(p proc.Process) bool { return p.Parent == parent.PID })
}

func (t tree) below(top proc.Process) []proc.Process {
	inside := map[int]bool{top.PID: true}
	return t.where(func(p proc.Process) bool {
		inside[p.PID] = inside[p.PID] || inside[p.Parent]
		return inside[p.Parent]
	})
}

// wraps reports whether a Python program is there to run another.
func (t tree) wraps(p proc.Process) bool {
	children := t.children(p)
	return !slices.ContainsFunc(children, isWorker) &&
		slices.ContainsFunc(children, func(child proc.Process) bool { return !isHelper(child) && !isMultiprocessing(child) })
}

// writersTo lists the Python programs whose output the process reads from a pipe,
// directly or through other filters.
func (t tree) writersTo(reader proc.Process) (writers []proc.Process) {
	pipe := proc.Link(reader.PID, "fd/0")
	if !strings.HasPrefix(pipe, "pipe:") {
		return nil
	}
	rest := tree(t.where(func(p proc.Process) bool { return p.PID != reader.PID }))
	for _, p := range rest {
		switch {
		case proc.Link(p.PID, "fd/1") != pipe && proc.Link(p.PID, "fd/2") != pipe:
		case isPython(p):
			writers = append(writers, p)
		default:
			writers = append(writers, rest.writersTo(p)...)
		}
	}
	return writers
}

// isPython goes by the executable, since a script gives its own name to the process.
func isPython(p proc.Process) bool {
	return strings.HasPrefix(filepath.Base(proc.Link(p.PID, "exe")), "python")
}

// MayBePython guesses from a command whether it will run Python.
func MayBePython(args []string) bool {
	line := strings.Join(args, " ")
	return strings.Contains(line, "python") || strings.Contains(line, ".py")
}

func isWorker(p proc.Process) bool { return p.Name == "pt_data_worker" }

// isHelper picks what libraries start on a training loop's behalf.
func isHelper(p proc.Process) bool {
	if isWorker(p) || slices.Contains([]string{"torch_shm_manag", "wandb-core", "wandb-service"}, p.Name) {
		return true
	}
	return runs(p, "from multiprocessing.resource_tracker ") || runs(p, "_inductor/compile_worker/") ||
		runs(p, "from multiprocessing.forkserver ") && !isFork(p)
}

// runs reports whether the text is in the code or the path that Python was started with.
func runs(p proc.Process, text string) bool {
	args := proc.Args(p.PID)
	return slices.ContainsFunc(args[:min(len(args), 6)], func(arg string) bool { return strings.Contains(arg, text) }) && isPython(p)
}

func isFork(p proc.Process) bool { return slices.Equal(proc.Args(p.PID), proc.Args(p.Parent)) }

func isMultiprocessing(p proc.Process) bool {
	return runs(p, "from multiprocessing.spawn ") || isPython(p) && isFork(p)
}

// isUnpickling reports whether a spawned child is still importing what it is to
// run. Until then the descriptor that its arguments name is a pipe from its parent.
func isUnpickling(p proc.Process) bool {
	_, rest, _ := strings.Cut(strings.Join(proc.Args(p.PID), " "), "pipe_handle=")
	handle, _, _ := strings.Cut(rest, ")")
	pipe := proc.Link(p.PID, "fd/"+handle)
	return strings.HasPrefix(pipe, "pipe:") && slices.Contains(proc.OpenFiles(p.Parent), pipe)
}

// isRank picks the processes under torchrun, which accelerate uses too.
func isRank(p proc.Process) bool { return proc.Getenv(p.PID, "TORCHELASTIC_RUN_ID") != "" }
