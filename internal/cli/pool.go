package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"gpurun/internal/backend/local"
	"gpurun/internal/data/state"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/sandbox"
	"gpurun/internal/text/display"
)

var errRehearsed = errors.New("rehearsed")

// rehearse refuses a combination of which a later part would be refused, before
// the first part is done.
func (c *call) rehearse() error {
	if len(c.actions) == 0 || len(c.actions) == 1 && !c.runs() || !c.acts("init") && !c.acts("release") {
		return nil
	}
	_, err := c.update(true, func(tx *queue.Tx) error {
		if c.declare != nil {
			queue.Pretend(tx.State, *c.declare)
		}
		if c.acts("release") {
			if _, err := c.releasable(tx.State, c.words["release"]); err != nil {
				return err
			}
		}
		if c.runs() {
			if err := local.Check(c.jobs.Queue, tx.State, c.spec); err != nil {
				return err
			}
		}
		return errRehearsed
	})
	if errors.Is(err, errRehearsed) {
		return nil
	}
	return err
}

func (c *call) init([]string) error {
	var before int
	var unstored error
	s, err := c.update(true, func(tx *queue.Tx) error {
		before, unstored = tx.Declared, tx.Declare(*c.declare)
		return nil
	})
	if err != nil {
		return err
	}
	if unstored != nil {
		c.say("warning: the pool's size will be forgotten at a reboot: " + unstored.Error())
	}
	pool := s.Pool()
	switch {
	case before == s.Declared && (c.runs() || len(c.actions) > 1):
		return nil
	case len(pool) == 0:
		c.tell("the pool is whatever the driver finds, and it finds no GPU")
	default:
		c.tell("the pool is GPU %s", display.List(state.Names(pool)))
	}
	if unseen := slices.DeleteFunc(pool, func(g *state.GPU) bool { return g.Sampled != 0 }); len(unseen) > 0 &&
		c.jobs.Queue.View() != "" {
		c.say("warning: the driver shows no GPU " + display.List(state.Names(unseen)) +
			"; for a pool of the GPUs that it shows, use gpurun --init auto")
	}
	return nil
}

// findGPUs reads an action's words as GPUs. With none, it is the whole pool.
func (c *call) findGPUs(s *state.State, action string, words []string) ([]*state.GPU, error) {
	if len(s.GPUs) == 0 {
		return nil, sandbox.Blame(local.ErrNoPool)
	}
	if len(words) == 0 || len(words) == 1 && words[0] == "all" {
		return s.Pool(), nil
	}
	if strings.HasPrefix(words[0], "[") {
		words = []string{strings.Join(words, " ")}
	}
	var names []string
	for _, word := range words {
		if err := addGPUs(&names, word); err != nil {
			return nil, fmt.Errorf("--%s: %w%s", action, err, commandHint(c.flags.find(action)))
		}
	}
	known := slices.DeleteFunc(slices.Clone(c.jobs.Queue.Local(s)), func(g *state.GPU) bool {
		return g.Off && g.Drain == nil && len(s.Claimants(g)) == 0
	})
	local, err := local.Resolve(known, names)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", action, err)
	}
	for i, g := range local {
		local[i] = s.GPU(g.Key())
	}
	return local, nil
}
