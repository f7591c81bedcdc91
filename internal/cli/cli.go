// Package cli turns a command line into requests, and carries them out.
//
// Standard output carries only what was asked for: the task's output, a report,
// an id. gpurun's own words go to standard error, a line each. An error names
// its cause and the way out.
package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/backend"
	"gpurun/internal/backend/local"
	"gpurun/internal/backend/slurm"
	"gpurun/internal/data/state"
	"gpurun/internal/gpu"
	"gpurun/internal/gpu/mps"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/sandbox"
	"gpurun/internal/task/program"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
	"gpurun/status"
)

// Main does what the process's arguments say.
func Main() terminal.Result {
	if helper := slurm.Helper(); helper != nil {
		return terminal.Result{Code: helper()}
	}
	switch child := local.Child(); {
	case gpu.IsProbe():
		return terminal.Result{Code: gpu.ServeProbe()}
	case mps.IsGuardian():
		return terminal.Result{Code: mps.ServeGuardian()}
	case child != nil:
		child()
		return terminal.Result{}
	}
	unhideGPUs()
	c := &call{flags: allFlags(), spec: job.NewSpec(), title: proc.TakeTitle()}
	c.jobs = backend.New(func(warning string) { c.say("warning: " + warning) })
	served, err := c.serveExecutor(os.Args[1:])
	if !served {
		err = c.parse(os.Args[1:])
	}
	if !served && err == nil {
		err = c.perform()
	}
	c.documentFailure(err) // first, since --hosts takes the last line for the cause
	if err != nil {
		c.fail(err)
	}
	if c.spec.Reserve && c.result.Code != 0 && !c.books() && !c.json {
		failEval(c.result.Code)
	}
	return c.result
}

// A call is one invocation of gpurun.
type call struct {
	options
	flags  table
	spec   *job.Spec
	result terminal.Result
	title  proc.Title

	documented bool // a JSON document has gone to standard output

	jobs     *backend.Jobs
	console  *terminal.Console
	messages []string // kept for --json
	errors   []string // likewise

	withFiles []int64 // the user's jobs that have a directory, if they have been listed
}

func (c *call) perform() error {
	if c.runs() {
		if err := c.prepare(); err != nil {
			return err
		}
		if c.each != nil || c.spec.HasSecrets() { // ps is to show no more than --status does
			c.title.Set(c.spec.Info().Command)
		}
	}
	if terminal.Fronted() {
		return c.run() // the front has done the rest
	}
	if _, err := queue.ReadDriverLimit(); err != nil {
		c.say("warning: " + err.Error())
	}
	if c.dryRun && c.runs() {
		return c.run()
	}
	if err := c.rehearse(); err != nil {
		return err
	}
	for _, action := range c.actions {
		if err := action.do(c, c.words[action.long]); err != nil {
			return err
		}
	}
	if c.runs() {
		return c.run()
	}
	if c.json && !c.reported {
		return c.printJSON(map[string]any{"version": status.Version, "messages": append([]string{}, c.messages...)})
	}
	return nil
}

func (c *call) say(line string) {
	if c.console != nil {
		c.console.Say(line)
	} else {
		fmt.Fprintln(os.Stderr, job.Prefix+line)
	}
}

// tell says what an action has done.
func (c *call) tell(format string, args ...any) {
	if line := fmt.Sprintf(format, args...); c.json && !c.runs() {
		c.messages = append(c.messages, line)
	} else if !c.spec.Quiet {
		c.say(line)
	}
}

// fail reports an error. An action on several jobs goes on with the others.
func (c *call) fail(err error) {
	c.say(err.Error())
	c.errors = append(c.errors, err.Error())
	if hint := sandbox.Hint(err); hint != "" {
		c.say(hint)
	}
	c.result.Code = job.ExitRefused
	if unfit := (*program.Error)(nil); errors.As(err, &unfit) {
		c.result.Code = unfit.Code
	}
}

func (c *call) print(text string) error {
	c.reported = true
	_, err := os.Stdout.WriteString(text)
	return err
}

func (c *call) printJSON(value any) error {
	c.documented = true
	if fields, ours := value.(map[string]any); ours && len(c.errors) > 0 {
		fields["error"] = strings.Join(c.errors, "\n")
	}
	document, err := display.IndentedJSON(value, "", "  ")
	return errors.Join(err, c.print(string(document)))
}

// screen describes standard output.
func screen() status.Screen {
	s := status.Screen{Now: time.Now()}
	if size, err := unix.IoctlGetWinsize(1, unix.TIOCGWINSZ); err == nil {
		s.Width, s.Color = int(size.Col), os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	}
	return s
}

// open opens the pool for an action.
func (c *call) open() (*queue.Queue, error) {
	err := c.jobs.Open()
	return c.jobs.Queue, err
}

// snapshot is the state with the dead taken out.
func (c *call) snapshot() (*state.State, error) {
	q, err := c.open()
	if err != nil {
		return nil, err
	}
	return q.Snapshot()
}

// update makes an action's change. With survey it first asks the driver which GPUs there are.
func (c *call) update(survey bool, change func(*queue.Tx) error) (*state.State, error) {
	q, err := c.open()
	if err != nil {
		return nil, err
	}
	if survey {
		_, _ = q.ReadPolicy() // a bad one must not keep anyone from clearing up
		q.Acquaint()
		defer q.CloseProbe()
	}
	return q.Insist(change)
}
