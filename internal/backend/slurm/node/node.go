package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
)

// disposable begins the name of a copy that start.bash has made for one start.
const disposable = "gpurun-copy-for-slurm."

// Called reports whether this process is to be gpurun on a node.
func Called() bool { return os.Args[0] == supervisorName || len(os.Args) > 1 && os.Args[1] == flag }

// Serve does that work, and returns the exit code.
func Serve() int {
	if len(os.Args) == 2 && os.Args[1] == flag {
		fmt.Println(flag, "works")
		return 0
	}
	code, err := serve()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%scannot run the job on %s: %s\n", job.Prefix, name(), display.Text(err.Error()))
		return job.ExitRefused
	}
	return code
}

func serve() (code int, err error) {
	if self, _ := os.Executable(); strings.HasPrefix(filepath.Base(self), disposable) {
		os.Remove(self)
	}
	proc.SetName("gpurun")
	order, call, err := decode(os.Args[min(2, len(os.Args)):])
	if err != nil {
		return 0, err
	}
	a := newAttempt(order, call)
	switch {
	case os.Args[0] == supervisorName:
		return a.supervise(os.Args[1])
	case a.Terminal:
		return a.becomeTask()
	case a.Batch && a.Spec.Nodes > 0:
		return a.conduct()
	}
	return ward(a.Spec)
}

// An attempt is one start of a job, as one node sees it.
type attempt struct {
	*Order
	Call
	files   Files
	key     state.Key
	number  int // from 1
	rank    int // among the nodes of --nodes, or noRank
	began   time.Time
	console *terminal.Console
	log     *taskLog // of a batch job

	recording sync.Mutex
}

const noRank = -1

func newAttempt(order *Order, call Call) *attempt {
	a := &attempt{
		Order: order, Call: call, files: Files{order.Dir, call.Run}, key: state.NewKey(order.ID, call.Run),
		number: max(order.Spec.Attempts, 1), rank: noRank, began: time.Now(),
	}
	a.Spec.Args, a.Spec.Env = call.Args, os.Environ()
	a.Spec.Detached = false // nothing here is left for --restore
	if a.Batch {
		restarts, _ := strconv.Atoi(os.Getenv("SLURM_RESTART_COUNT"))
		a.number += restarts
	} else if a.Spec.Nodes > 0 {
		a.rank, _ = strconv.Atoi(os.Getenv("SLURM_PROCID"))
	}
	return a
}

// name is this node's in Slurm.
func name() string { return os.Getenv("SLURMD_NODENAME") }

// open takes over the signals, and the log of a batch job. close must follow.
func (a *attempt) open() (err error) {
	unix.Umask(a.Spec.Umask)
	options := terminal.Options{Prefix: job.Prefix, Quiet: a.Spec.Quiet}
	var unlogged error
	if a.Batch {
		a.log, unlogged = openLog(a.Log, a.Copy)
	}
	if a.log != nil {
		options.Words = a.log
	}
	a.console, err = terminal.OpenConsole(options)
	if unlogged != nil { // a full disk must not stop the task
		a.console.Say(fmt.Sprintf("warning: the output of job %s comes here: %s", a.key, display.Text(unlogged.Error())))
	}
	return err
}

func (a *attempt) close() {
	a.console.Close()
	a.log.close()
}

// streams are the task's.
func (a *attempt) streams() []uintptr {
	if a.log == nil {
		return nil
	}
	return []uintptr{0, a.log.input.Fd(), a.log.input.Fd()}
}

// begin says that the attempt is under way, and returns what the earlier ones have had to remark.
func (a *attempt) begin() (remarks []string) {
	if a.rank > 0 {
		return nil
	}
	if earlier := ParseResult(a.files.Read(ResultName)); a.Batch && earlier != nil {
		const before = "in an earlier attempt, "
		for _, remark := range earlier.Remarks {
			remarks = append(remarks, before+strings.TrimPrefix(remark, before))
		}
	}
	os.Remove(a.files.path(StopName))
	if a.rank == noRank {
		os.Remove(a.files.path(RefusedName))
	}
	if !a.overtaken() {
		a.write(Result{Cause: Running, Remarks: remarks})
	}
	return remarks
}

// record writes down how the attempt ends, unless that is for another node to say.
// No single node can call it a success.
func (a *attempt) record(o job.Outcome, remarks []string) (decides bool) {
	if a.rank != noRank && (o.Succeeded() || !a.comeFirst()) {
		return false
	}
	result := Result{Cause: causeOf(o), Code: o.Code, Remarks: remarks}
	if result.Cause == Exited {
		result.Reason = o.Reason
	}
	a.write(result)
	return true
}

func (a *attempt) write(result Result) {
	result.Began, result.Ended, result.Attempt = a.began, time.Now(), a.number
	_ = a.files.write(ResultName, result.encode()) // the node may not have the directory, and Slurm has the code
}
