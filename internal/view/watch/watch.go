// Package watch keeps the status on a terminal's alternate screen.
//
// Reports are taken in the background, one at a time, so a slow driver delays no
// key and no resize. A frame rewrites only the lines that have changed, in one
// write, and never clears the screen: that is what keeps it from flickering.
package watch

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"gpurun/internal/sys/sigaction"
	"gpurun/status"
)

const interval = time.Second

type answer struct {
	report status.Report
	render func(status.Screen) string // in place of the report
	err    error
}

// Run shows what take returns on standard output, until the user quits.
func Run(color bool, take func() (status.Report, error)) error {
	v := view{color: color}
	v.host, _ = os.Hostname() // the title can do without
	return v.run(func() answer {
		report, err := take()
		return answer{report: report, err: err}
	})
}

// Show is Run for other machines: take gives their screen, and this one's load is left out.
func Show(color bool, take func() func(status.Screen) string) error {
	v := view{color: color, render: func(status.Screen) string { return "Asking the hosts…" }}
	return v.run(func() answer { return answer{render: take()} })
}

func (v *view) run(take func() answer) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGCONT, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer signal.Stop(signals)
	term := openTerminal()
	term.enter()
	defer term.leave()

	v.load.update()
	answers, taking, suspending := make(chan answer, 1), false, false
	refresh := func() {
		if !taking {
			taking = true
			go func() { answers <- take() }()
		}
	}
	refresh()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		if err := term.draw(v.frame(term.size())); err != nil {
			return err
		}
		select {
		case <-ticker.C:
			v.load.update()
			refresh()
		case a := <-answers:
			taking = false
			v.accept(a)
		case sig := <-signals:
			if sig != syscall.SIGWINCH && sig != syscall.SIGCONT {
				return nil
			}
			term.enter()
		case key := <-term.keys:
			switch key {
			case "q", "Q", ctrlC, ctrlBackslash, hungUp:
				return nil
			case ctrlL:
				term.enter()
			case ctrlZ:
				suspending = true
			default:
				v.scroll(key)
			}
		}
		// Stopped in the middle of a report, we could hold the queue's lock.
		if suspending && !taking {
			suspending = false
			term.leave()
			sigaction.SendToOthers(syscall.SIGTSTP)
			sigaction.Raise(syscall.SIGTSTP)
			term.enter()
		}
	}
}
