// Package node is gpurun on one of Slurm's compute nodes.
//
// Slurm runs start.bash, which finds a gpurun that works on the node and becomes it.
// That process is the warden. It passes Slurm's signals down a pipe to the supervisor,
// which is in a session of its own and drives the job's Machine. So when Slurm kills
// the warden, the supervisor is there to kill the task, however Slurm tracks processes.
//
//	SIGTERM, from Slurm or from --cancel   the stop signal, the grace period, SIGKILL
//	SIGINT, from Ctrl-C by way of srun     the stop signal, with no deadline
//	SIGQUIT, SIGUSR1, SIGUSR2              passed on, once there is a task
//
// With --nodes each node has such a pair, and a batch job has a conductor that starts
// them with srun. A task with a terminal on its node has neither.
//
// The nodes and the host that submitted the job meet in its private directory (files.go).
// A node need not have that directory, unless the job is a batch job or has --nodes.
package node

import (
	_ "embed" // for the script
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"gpurun/internal/job"
	"gpurun/internal/sys/wire"
)

// flag asks for this mode. Its number rises with any change to what the two sides tell
// each other, since the node's gpurun may be of another age. One that does not know an
// option runs nothing.
const flag = "--slurm-node=1"

// Shell is run with -p, so it reads no start-up file and takes no options from the environment.
// Unlike dash, it hands exported functions down.
const Shell = "/bin/bash"

//go:embed start.bash
var startScript string

// An Order is what the nodes are told of a job. The environment comes through Slurm.
type Order struct {
	ID       int64
	Dir      string   // the job's private one
	Programs []string // where the gpurun that submitted it may be found
	Comment  string   // the job's in Slurm, if its keeper is there to send that gpurun
	Batch    bool     // the node keeps the log, and sees to retries
	Terminal bool     // the task has a pty on its node
	Spec     *job.Spec

	spec    wire.Raw
	unknown wire.Unknown
}

// Fields implements wire.Object.
func (o *Order) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "id", &o.ID)
	wire.String(c, "dir", &o.Dir)
	wire.Strings(c, "programs", &o.Programs)
	wire.Bool(c, "batch", &o.Batch)
	wire.Bool(c, "terminal", &o.Terminal)
	wire.Verbatim(c, "spec", &o.spec)
	return &o.unknown
}

// encode leaves out all that a node has no use for, since others there can read its arguments.
func (o Order) encode() string {
	s := o.Spec
	spec := job.Spec{
		Command: job.Command{Shell: s.Shell, Dir: s.Dir, Umask: s.Umask, AppendN: s.AppendN, Commit: s.Commit, Copy: s.Copy},
		Request: s.Request, Granted: s.Granted, Progress: s.Progress, OldRules: s.OldRules,
	}
	spec.Name, spec.Log, spec.SlurmArgs = "", "", nil
	o.spec = wire.Raw(strings.TrimSpace(string(spec.Encode())))
	return string(wire.Marshal(nil, &o))
}

// A Call is the part of an order that differs between the runs of a sweep.
type Call struct {
	Run  int64  // 0 for a job that is no sweep
	Log  string // of a batch job
	Copy string // the file of --log
	Args []string
}

func (c Call) words() []string {
	return append([]string{strconv.FormatInt(c.Run, 10), c.Log, c.Copy}, c.Args...)
}

func decode(words []string) (*Order, Call, error) {
	if len(words) < 5 {
		return nil, Call{}, errors.New("its order is incomplete")
	}
	o, call := new(Order), Call{Log: words[2], Copy: words[3], Args: words[4:]}
	err := wire.Unmarshal(words[0], o)
	if err == nil {
		call.Run, err = strconv.ParseInt(words[1], 10, 64)
	}
	if err == nil {
		o.Spec, err = job.DecodeSpec([]byte(o.spec))
	}
	return o, call, err
}

// Script begins a batch script. Each way through the rest must end in a Call's Line.
func (o Order) Script() string {
	text := "#!" + Shell + " -p\n" + assign("flag", flag) + assign("order", o.encode()) +
		assign("refused", filepath.Join(o.Dir, RefusedName)) + assign("spare", disposable) + "gr_programs=()\n"
	if o.Comment == "" {
		text += assign("plea", "")
	} else {
		text += assign("plea", o.Comment+PleaSuffix) + assign("parcel", ParcelPath(o.Comment))
	}
	for _, path := range o.Programs {
		if exposed(path) {
			text += fmt.Sprintf("[[ -O %s ]] && ", Quote(path))
		}
		text += fmt.Sprintf("gr_programs+=(%s)\n", Quote(path))
	}
	return text + startScript
}

// Line is the call in a batch script, without its newline.
func (c Call) Line() string {
	line := "gr_start"
	for _, word := range c.words() {
		line += " " + Quote(word)
	}
	return line
}

// Command is what srun is to run.
func (o Order) Command(call Call) []string {
	return append([]string{Shell, "-p", "-c", o.Script() + `gr_start "$@"`, "gpurun"}, call.words()...)
}

// exposed reports whether on another machine anybody could have made a file of this name, as in /tmp.
func exposed(path string) bool {
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && info.Mode()&0o002 != 0 {
			return true
		}
	}
	return false
}

// PleaSuffix on a job's comment says that its node has no gpurun. Its keeper sends
// one to ParcelPath, and then takes the suffix off.
const PleaSuffix = ":send"

// ParcelPath is that place on the node.
func ParcelPath(comment string) string { return "/tmp/" + strings.ReplaceAll(comment, ":", "-") }

// Quote spells out carriage returns, for which sbatch would refuse the script.
func Quote(word string) string {
	return "'" + strings.NewReplacer("'", `'\''`, "\r", `'$'\r''`).Replace(word) + "'"
}

func assign(name, value string) string { return "gr_" + name + "=" + Quote(value) + "\n" }
