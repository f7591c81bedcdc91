// Package checkpoint frees the GPUs of a job through NVIDIA's cuda-checkpoint. It
// has run only against a fake of that program.
package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"gpurun/internal/gpu"
	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

const toolName = "cuda-checkpoint"

// The states of a CUDA process, as the tool prints them.
const (
	running      = "running"
	locked       = "locked"
	checkpointed = "checkpointed"
)

// Available says why Suspend cannot work here, if it cannot.
func Available() error {
	if _, err := exec.LookPath(toolName); err != nil {
		return errors.New(toolName +
			" is not on PATH; get it from github.com/NVIDIA/cuda-checkpoint (it needs driver 550 or later)")
	}
	return nil
}

// Suspend moves the GPU state of the CUDA processes among pids into their
// host memory. The work is done inside them, so they must not be stopped during
// this call or during Resume. A job with no CUDA process is an error, since a
// tool that does not work with this driver looks just the same.
func Suspend(pids []int) (interface{ Resume() error }, error) {
	return suspend(pids, 30*time.Second, 300*time.Second)
}

// suspended is the processes that we have changed, and have yet to change back.
type suspended struct {
	help      string
	askLimit  time.Duration // for a question, a lock or an unlock
	copyLimit time.Duration // for moving one process's memory
	mu        sync.Mutex
	pids      []int
	state     map[int]string // as far as we know
}

func suspend(pids []int, askLimit, copyLimit time.Duration) (interface{ Resume() error }, error) {
	if err := Available(); err != nil {
		return nil, err
	}
	help, err := gpu.Run(exec.Command(toolName, "--help"), askLimit)
	s := &suspended{help: help, askLimit: askLimit, copyLimit: copyLimit, state: map[int]string{}}
	if !s.has("--action") && !s.has("--toggle") {
		if err != nil {
			help += " " + err.Error()
		}
		return nil, fmt.Errorf("%s --help offers neither --action nor --toggle: %.200q", toolName, display.OneLine(help))
	}
	targets, err := s.findRunning(pids)
	if err != nil {
		return nil, err
	}
	if err := checkRAM(targets, askLimit); err != nil {
		return nil, err
	}
	if err := s.suspend(targets); err != nil {
		if undo := s.Resume(); undo != nil {
			return nil, fmt.Errorf("%w; undoing it failed too, so the job may be stuck: %w", err, undo)
		}
		return nil, err
	}
	return s, nil
}

func (s *suspended) has(option string) bool { return strings.Contains(s.help, option) }

// findRunning leaves out processes that somebody else has checkpointed.
func (s *suspended) findRunning(pids []int) (targets []int, err error) {
	deadline := time.Now().Add(s.copyLimit)
	found, words := false, ""
	for _, pid := range pids {
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%s took over %v to look at %d processes", toolName, s.copyLimit, len(pids))
		}
		cuda, said, err := s.usesCUDA(pid)
		if err != nil {
			return nil, err
		}
		if !cuda {
			words = said
			continue
		}
		found = true
		switch state, err := s.askState(pid, running); {
		case err != nil:
			return nil, err
		case state == running:
			targets = append(targets, pid)
		case state != checkpointed:
			return nil, fmt.Errorf("%s says that process %d is %q, not running", toolName, pid, state)
		}
	}
	if !found {
		return nil, fmt.Errorf("%s finds no CUDA process in the job: %s", toolName, words)
	}
	return targets, nil
}

func (s *suspended) usesCUDA(pid int) (cuda bool, whyNot string, err error) {
	for _, question := range []string{"--get-restore-tid", "--get-state"} {
		if !s.has(question) {
			continue
		}
		_, err := s.call(s.askLimit, pid, question)
		if exit := (*exec.ExitError)(nil); errors.As(err, &exit) && exit.Exited() {
			return false, err.Error(), nil
		}
		return err == nil, "", err
	}
	// The first release of the tool could only toggle.
	maps, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/maps")
	return strings.Contains(string(maps), "/libcuda.so"), "none has loaded libcuda", nil
}

func (s *suspended) askState(pid int, assumed string) (string, error) {
	if !s.has("--get-state") {
		return assumed, nil
	}
	state, err := s.call(s.askLimit, pid, "--get-state")
	if err != nil {
		return assumed, err
	}
	words := strings.Fields(strings.ToLower(state))
	for _, known := range []string{checkpointed, locked, running} {
		if slices.Contains(words, known) {
			return known, nil
		}
	}
	return state, nil
}

// suspend locks all before it copies any. A lock fails harmlessly, and a failed
// copy may not.
func (s *suspended) suspend(targets []int) error {
	toCopy := []string{"--toggle"}
	if s.has("--action") {
		toCopy = []string{"--action", "checkpoint"}
		toLock := []string{"--action", "lock"}
		if s.has("--timeout") { // so that it gives up cleanly before we would kill it
			toLock = append(toLock, "--timeout", strconv.FormatInt(s.askLimit.Milliseconds()*2/3, 10))
		}
		for _, pid := range targets {
			if err := s.move(s.askLimit, pid, locked, toLock...); err != nil {
				return err
			}
		}
	}
	for _, pid := range targets {
		if err := s.move(s.copyLimit, pid, checkpointed, toCopy...); err != nil {
			return err
		}
	}
	return nil
}

func (s *suspended) move(limit time.Duration, pid int, to string, args ...string) error {
	if _, known := s.state[pid]; !known {
		s.pids, s.state[pid] = append(s.pids, pid), running
	}
	if _, err := s.call(limit, pid, args...); err != nil {
		return err
	}
	s.state[pid] = to
	return nil
}

// Resume restores all before it unlocks any. It goes by what the tool says of
// each process, because a call that timed out may have taken effect.
func (s *suspended) Resume() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pids = slices.DeleteFunc(s.pids, proc.Gone)
	var failure error // the first is the cause of the rest
	for _, pid := range s.pids {
		s.state[pid], _ = s.askState(pid, s.state[pid]) // with no answer, try what we believe
		switch state := s.state[pid]; {
		case state == checkpointed && s.has("--action"):
			failure = cmp.Or(failure, s.move(s.copyLimit, pid, locked, "--action", "restore"))
		case state == checkpointed:
			failure = cmp.Or(failure, s.move(s.copyLimit, pid, running, "--toggle"))
		case state != locked && state != running:
			failure = cmp.Or(failure, fmt.Errorf("%s says that process %d is %q", toolName, pid, state))
		}
	}
	for _, pid := range s.pids {
		if s.state[pid] == locked {
			failure = cmp.Or(failure, s.move(s.askLimit, pid, running, "--action", "unlock"))
		}
	}
	s.pids = slices.DeleteFunc(s.pids, func(pid int) bool { return s.state[pid] == running })
	return failure
}

func (s *suspended) call(limit time.Duration, pid int, args ...string) (string, error) {
	args = slices.Concat(args, []string{"--pid", strconv.Itoa(pid)})
	out, err := gpu.Run(exec.Command(toolName, args...), limit)
	out = display.OneLine(out)
	if err == nil {
		return out, nil
	}
	if out != "" {
		err = fmt.Errorf("%.500s (%w)", out, err)
	}
	return "", fmt.Errorf("%s %s: %w", toolName, strings.Join(args, " "), err)
}
