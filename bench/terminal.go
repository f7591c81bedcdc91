package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// filler is what the relayed text is made of. No tool's own words contain it.
const filler = '#'

// A screen is a terminal whose output is read as fast as it comes.
type screen struct {
	slave *os.File
	shown chan int // how much filler arrived, once nobody has the terminal open
}

func newScreen() (*screen, error) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open a terminal: %w", err)
	}
	slave, err := openSlave(master)
	if err != nil {
		unix.Close(master)
		return nil, fmt.Errorf("cannot open a terminal: %w", err)
	}
	s := &screen{slave: slave, shown: make(chan int, 1)}
	buffer := make([]byte, 64<<10)
	go func() {
		defer unix.Close(master)
		for count := 0; ; {
			n, err := unix.Read(master, buffer)
			if n <= 0 && err != unix.EINTR {
				s.shown <- count
				return
			}
			count += bytes.Count(buffer[:max(n, 0)], []byte{filler})
		}
	}()
	return s, nil
}

func openSlave(master int) (*os.File, error) {
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return nil, err
	}
	if err := unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}); err != nil {
		return nil, err
	}
	number, err := unix.IoctlGetInt(master, unix.TIOCGPTN)
	if err != nil {
		return nil, err
	}
	return os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
}

// start runs a command under the tool, in the terminal's foreground.
func (s *screen) start(t *tool, command ...string) (pid int, err error) {
	defer s.slave.Close()
	return t.spawn(t.wrap(command...), [3]*os.File{s.slave, s.slave, s.slave}, true)
}

// onTerminal times a command until the tool exits, and checks that all its filler arrived.
func (t *tool) onTerminal(want int, command ...string) (time.Duration, error) {
	s, err := newScreen()
	if err != nil {
		return 0, err
	}
	began := time.Now()
	pid, err := s.start(t, command...)
	if err != nil {
		return 0, err
	}
	if err := t.finish(pid); err != nil {
		return 0, err
	}
	took := time.Since(began)
	select {
	case got := <-s.shown:
		if got != want {
			return 0, fmt.Errorf("%s showed %d of %d characters", t.name(), got, want)
		}
	case <-time.After(patience):
		return 0, fmt.Errorf("%s left a process on the terminal", t.name())
	}
	reapEnded()
	return took, nil
}

func (b *bench) runOnTerminal() error {
	tools, err := b.newRivals(declared)
	if err != nil {
		return err
	}
	took, err := medians(b.scaled(200), restBetweenRuns, tools, func(t *tool) (time.Duration, error) {
		return t.onTerminal(0, "/bin/true")
	})
	if err == nil {
		b.print(line{label: "run /bin/true on a terminal", unit: "ms", figures: took, against: "flock", base: took[flock]})
	}
	return err
}

func (b *bench) relay() error {
	const width = 80
	megabytes := b.scaled(100)
	lines := megabytes * 1_000_000 / width
	tools, err := b.newRivals(declared)
	if err != nil {
		return err
	}
	bare, err := b.newTool("cat")
	if err != nil {
		return err
	}
	text := bare.path("text")
	if err := os.WriteFile(text, bytes.Repeat([]byte(strings.Repeat(string(filler), width-1)+"\n"), lines), 0o600); err != nil {
		return err
	}
	took, err := medians(b.scaled(5), restBetweenHandOffs, append(tools, bare), func(t *tool) (time.Duration, error) {
		if t == bare {
			return t.onTerminal(lines*(width-1), text)
		}
		return t.onTerminal(lines*(width-1), "cat", text)
	})
	if err != nil {
		return err
	}
	b.print(line{
		label: fmt.Sprintf("%d MB to a terminal", megabytes), unit: "ms", figures: took[:len(tools)],
		against: "unwrapped", base: took[len(tools)], target: 1.5,
	})
	return nil
}

func (b *bench) idle() error {
	tools, err := b.newRivals(declared)
	if err != nil {
		return err
	}
	for _, t := range tools {
		q, err := b.newQueue(t)
		if err != nil {
			return err
		}
		s, err := newScreen()
		if err != nil {
			return err
		}
		if _, err := s.start(t, q.task...); err != nil {
			return err
		}
		if _, err := q.awaitStart(); err != nil {
			return err
		}
	}
	cpu, err := b.restingCPU(tools, 10*time.Second)
	if err != nil {
		return err
	}
	for i := range cpu {
		cpu[i] /= 100 // from ms per 10 s
	}
	b.print(line{label: "an idle job on a terminal: CPU, of one core", unit: "%", figures: cpu, target: 0.2})
	return nil
}
