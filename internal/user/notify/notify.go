// Package notify tells a user that their job has started or ended.
//
// A notice goes to the command and the webhook of the personal settings, at the
// same time. With neither it goes to the desktop, or rings the terminal's bell.
// Delivery ends with its context. A webhook's URL is a secret, so no error holds
// any part of it.
package notify

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"

	"gpurun/internal/data/history"
	"gpurun/internal/text/display"
	"gpurun/internal/user/config"
)

// Running is the state in the record of a job that has just started, or with a reason, is about to be stopped.
const Running = "running"

// Notice is one thing to tell.
type Notice struct {
	Job  history.Line
	Text string   // what has happened, in a line
	Env  []string // for the programs that deliver it
	Bell func() (rung bool)
}

// Send delivers the notice, and returns an error for each way that failed.
func Send(ctx context.Context, to config.Notify, n Notice) (failures []error) {
	var byCommand, otherwise error
	var delivering sync.WaitGroup
	if len(to.Command) > 0 {
		delivering.Go(func() { byCommand = n.runCommand(ctx, to.Command) })
	}
	if to.Webhook != "" {
		otherwise = n.post(ctx, to.Webhook)
	} else if len(to.Command) == 0 {
		otherwise = n.alert(ctx)
	}
	delivering.Wait()
	for _, err := range []error{byCommand, otherwise} {
		if err != nil {
			failures = append(failures, err)
		}
	}
	return failures
}

// CheckDetached says whether a job with no terminal could reach its user.
func CheckDetached(to config.Notify) error {
	if len(to.Command) > 0 || to.Webhook != "" || hasDesktop() {
		return nil
	}
	return errNowhere
}

var errNowhere = errors.New("--notify has no terminal or desktop to reach you on; set command or webhook under " +
	"[notify] in ~/.config/gpurun/config.toml")

func (n Notice) event() string {
	if n.Job.State == Running && n.Job.Reason != "" {
		return "warning"
	}
	if n.Job.State == Running {
		return "start"
	}
	return "end"
}

func (n Notice) failed() bool { return n.Job.State != Running && n.Job.State != history.Succeeded }

func title() string {
	host, _ := os.Hostname() // fails only without uname
	return "gpurun on " + display.Text(host)
}

// body is short enough for every service even if each byte has to be escaped.
func (n Notice) body() string {
	what := display.Command(n.Job.Command)
	if n.Job.Name != "" {
		what = display.Text(n.Job.Name) + ": " + what
	}
	return display.Clip(display.Text(n.Text), 350) + "\n" + display.Clip(what, 350)
}

func (n Notice) message() string { return title() + ": " + n.body() }

func encode(value any) []byte {
	line, _ := display.JSON(value) // ours always have an encoding
	return line
}

func escapeMarkup(text string) string {
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(text)
}
