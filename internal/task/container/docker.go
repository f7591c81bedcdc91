// Package container keeps a container to the GPUs that its job was given.
//
// Docker passes on none of its caller's environment, so `--gpus all` would
// reach every GPU. Only that option is rewritten. The command is read the way
// Docker reads it, and reading stops at the image or at anything in doubt.
package container

import (
	"path"
	"slices"
	"strings"
)

// Narrow rewrites Docker's own `--gpus all` to name just the devices, which
// are indices or MIG UUIDs. With no devices it drops the option. The notice
// says what changed, and is empty if nothing did. args is never modified.
func Narrow(args []string, devices []string) (narrowed []string, notice string) {
	at, ok := runOptionsStart(args)
	if !ok {
		return args, ""
	}
	// Docker reads the value as CSV, so a list needs the inner quotes.
	value := `"device=` + strings.Join(devices, ",") + `"`
	narrowed = slices.Clone(args[:at])
	changed := false
	for {
		option := args[at : at+runOptions().width(args[at:])]
		if len(option) == 0 {
			break
		}
		at += len(option)
		if strings.Join(option, "=") != "--gpus=all" {
			narrowed = append(narrowed, option...)
			continue
		}
		changed = true
		if len(devices) > 0 {
			narrowed = append(narrowed, "--gpus", value)
		}
	}
	if !changed {
		return args, ""
	}
	narrowed = append(narrowed, args[at:]...)
	if len(devices) == 0 {
		return narrowed, "dropped docker's --gpus all, because this job has no GPU"
	}
	return narrowed, "narrowed docker's --gpus all to --gpus '" + value + "'"
}

// runOptionsStart finds the word after `[sudo ...] docker ... [container] run|create`.
func runOptionsStart(args []string) (at int, ok bool) {
	word := func() string {
		if at < len(args) {
			return args[at]
		}
		return ""
	}
	skip := func(known options) {
		for n := known.width(args[at:]); n > 0; n = known.width(args[at:]) {
			at += n
		}
	}
	if path.Base(word()) == "sudo" {
		at++
		for skip(sudoOptions()); word() == "--" || isAssignment(word()); skip(sudoOptions()) {
			at++
		}
	}
	if path.Base(word()) != "docker" {
		return 0, false
	}
	at++
	skip(globalOptions())
	if word() == "container" {
		at++
	}
	return at + 1, word() == "run" || word() == "create"
}

func isAssignment(word string) bool {
	name, _, found := strings.Cut(word, "=")
	return found && name != "" && !strings.Contains(name, "/")
}
