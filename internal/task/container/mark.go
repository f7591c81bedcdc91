package container

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	jobLabel = "gpurun.job" // has the job's tag

	// detachedLabel is on a container whose client does not wait for it.
	detachedLabel = "gpurun.detached"
	toKeep        = "keep"
	toRemove      = "remove" // gpurun has taken over its --rm
)

// Mark labels the container that the command creates, if it does. alone says that it is the job's whole command.
//
// With --rm a detached container would take its exit code with it, so gpurun removes that one itself.
// But a script may count on a name being free again at once.
func Mark(args []string, tag string, alone bool) []string {
	c := read(args)
	if !c.creates() {
		return args
	}
	c.head = append(c.head, "--label="+jobLabel+"="+tag)
	if c.detaches() {
		afterwards := toKeep
		if c.has("--rm") && !c.inDoubt() && (alone || !c.has("--name")) {
			afterwards = toRemove
			c.options = slices.DeleteFunc(c.options, func(o option) bool {
				name, _ := o.split()
				return name == "--rm"
			})
		}
		c.head = append(c.head, "--label="+detachedLabel+"="+afterwards)
	}
	return c.args()
}

// Patient has the engine allow the grace period when it stops the container itself, as a daemon
// does at a shutdown. The command's own --stop-timeout comes later, and so wins.
func Patient(args []string, grace time.Duration) []string {
	const enginesOwn = 10 * time.Second
	c := read(args)
	if !c.creates() || grace <= enginesOwn {
		return args
	}
	c.head = append(c.head, fmt.Sprintf("--stop-timeout=%.0f", grace.Seconds()))
	return c.args()
}

// The notes are a file of the job's own, with a line for each container that it has created,
// which says how to reach the engine. Whoever adopts the job finds its containers by them.

func note(path string, e engine) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	return json.NewEncoder(file).Encode(e)
}

// noted leaves out a line that is still being written.
func noted(path string) (all []engine) {
	text, _ := os.ReadFile(path) // there is none until a container is created
	for line := range strings.Lines(string(text)) {
		var e engine
		if json.Unmarshal([]byte(line), &e) == nil && len(e.Args) > 0 && !slices.ContainsFunc(all, e.equals) {
			all = append(all, e)
		}
	}
	return all
}
