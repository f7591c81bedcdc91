// Package hosts reads other machines' reports through the user's own ssh, and
// shows them together.
//
// Each machine gets one connection with a shell at its end, which is kept, since
// a login every second would fill its logs and trip its firewall. The shell is
// only ever asked for a report. A machine that has failed is tried again in the
// background, so it delays the others once. What it sends is a stranger's text.
package hosts

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"gpurun/status"
)

const (
	patience      = 5 * time.Second
	retryAfter    = 10 * time.Second
	retryPatience = 30 * time.Second // nobody waits for a retry
	statusLasts   = 1500 * time.Millisecond
)

var statusArgs = []string{"--status"}

// Fleet is some machines. Its methods may be called at once.
type Fleet struct {
	hosts                []*host
	patience, retryAfter time.Duration

	mu       sync.Mutex // guards the rest
	reports  []Answer[status.Report]
	reported time.Time
}

// Answer is one machine's report, or why there is none.
type Answer[T any] struct {
	Host   string  `json:"host"`
	Error  *string `json:"error"`
	Report *T      `json:"report"`
}

// Document is what --json prints.
type Document[T any] struct {
	Version int         `json:"version"`
	Hosts   []Answer[T] `json:"hosts"`
}

// JSON gives the document of these answers.
func JSON[T any](answers []Answer[T]) Document[T] { return Document[T]{status.Version, answers} }

// New checks the names. It connects to nothing yet.
func New(names []string) (*Fleet, error) {
	// ssh puts both parts into the user's ProxyCommand, where -- does not protect them.
	plain := regexp.MustCompile(`^(\w[\w.@-]*@)?[\w:][\w.:+-]*$`)
	f := &Fleet{patience: patience, retryAfter: retryAfter}
	for i, name := range names {
		if !plain.MatchString(name) {
			return nil, fmt.Errorf("%q is not a host's name; write HOST or USER@HOST, as in gpu1,gpu2, and put ssh's "+
				"options in ~/.ssh/config", name)
		}
		if slices.Index(names, name) == i {
			f.hosts = append(f.hosts, &host{name: name})
		}
	}
	return f, nil
}

// Ask runs gpurun with these arguments and --json on all the machines at once.
func Ask[T any](f *Fleet, args ...string) []Answer[T] {
	answers, deadline := make([]Answer[T], len(f.hosts)), time.Now().Add(f.patience)
	var all sync.WaitGroup
	for i, h := range f.hosts {
		all.Go(func() {
			answers[i].Host = h.name
			output, err := h.ask(args, deadline, f.retryAfter)
			if errors.Is(err, errSlow) {
				err = fmt.Errorf("no answer within %v", f.patience)
			} else if err == nil {
				answers[i].Report, err = decode[T](output)
			}
			if err != nil {
				answers[i].Error = new(err.Error())
			}
		})
	}
	all.Wait()
	return answers
}

// Status is Ask for --status. Each time wakes the machines' drivers, so callers
// that come close together share the answers, and must not change them.
func (f *Fleet) Status() []Answer[status.Report] {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.reported) > statusLasts {
		f.reports, f.reported = Ask[status.Report](f, statusArgs...), time.Now()
	}
	return f.reports
}

// Ago is the value of --since for the last while. Every release reads it, and
// neither a machine's time zone nor its clock changes its meaning.
func Ago(length time.Duration) string {
	return fmt.Sprintf("--since=%ds", max(length.Round(time.Second)/time.Second, 1))
}

type host struct {
	name string

	turn  sync.Mutex // guards shell
	shell *shell

	mu      sync.Mutex // guards the rest
	failure error
	retryAt time.Time
}

func (h *host) ask(args []string, deadline time.Time, retryAfter time.Duration) ([]byte, error) {
	if err := h.down(retryAfter); err != nil {
		return nil, err
	}
	h.turn.Lock()
	defer h.turn.Unlock()
	if err := h.down(retryAfter); err != nil { // it failed whoever had the turn
		return nil, err
	}
	return h.run(args, deadline, retryAfter)
}

// down gives the machine's last failure, and starts a retry if one is due.
func (h *host) down(retryAfter time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure != nil && time.Now().After(h.retryAt) {
		h.retryAt = time.Now().Add(retryPatience + retryAfter)
		go func() {
			h.turn.Lock()
			defer h.turn.Unlock()
			_, _ = h.run(statusArgs, time.Now().Add(retryPatience), retryAfter) // it notes how that went
		}()
	}
	return h.failure
}

// run connects if need be. The caller has the turn.
func (h *host) run(args []string, deadline time.Time, retryAfter time.Duration) (output []byte, err error) {
	var code int
	if h.shell == nil {
		h.shell, err = connect(h.name, deadline)
	}
	if err == nil {
		output, code, err = h.shell.gpurun(args, deadline)
	}
	h.mu.Lock()
	h.failure, h.retryAt = err, time.Now().Add(retryAfter)
	h.mu.Unlock()
	switch {
	case err != nil:
		h.shell = nil
		return nil, err
	case code == notFound:
		return nil, errors.New("gpurun is not installed there, or not on the PATH that ssh gets")
	case code != 0:
		return nil, fmt.Errorf("gpurun there exited with %d: %s", code, lastLine(output))
	}
	return output, nil
}
