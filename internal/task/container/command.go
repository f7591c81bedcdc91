// Package container makes a container part of its job.
//
// An engine passes on none of its caller's environment, so `--gpus all` would reach every
// GPU. [Narrow] rewrites that. A container is also no descendant of the task, and may outlive
// it. So [Mark] gives it the job's label, by which a [Set] finds it, and has its engine stop,
// pause and kill it. Inside a script, a shim on the PATH does the narrowing and marking.
//
// A command is read the way the engines read it, and reading stops at the image or at anything in doubt.
package container

import (
	"path"
	"slices"
	"strings"
)

var engines = []string{"docker", "podman", "nerdctl"}

// IsEngine reports whether the word names an engine's client.
func IsEngine(word string) bool { return slices.Contains(engines, path.Base(word)) }

// Mentioned reports whether a command names an engine, also inside a string.
func Mentioned(args []string) bool {
	parts := func(r rune) bool { return strings.ContainsRune(" \t\n'\"`;&|(", r) }
	return slices.ContainsFunc(strings.FieldsFunc(strings.Join(args, " "), parts), IsEngine)
}

// A command is `[WRAPPER...] ENGINE [OPTION...] [container] VERB [OPTION...] REST...`.
type command struct {
	engine  string   // "" if it is no such thing
	reach   []string // the words that lead to the same engine
	verb    string
	head    []string // up to the verb, and with it
	options []option // of run and create
	rest    []string
}

// An option is one or two words.
type option []string

func (o option) split() (name, value string) {
	name, value, _ = strings.Cut(strings.Join(o, "="), "=")
	return name, value
}

func read(args []string) (c command) {
	rest := args
	take := func(n int) (words []string) {
		words, rest = rest[:n], rest[n:]
		return words
	}
	takeOptions := func(known options) (words []string) {
		for n := known.width(rest); n > 0; n = known.width(rest) {
			words = append(words, take(n)...)
		}
		return words
	}
	for len(rest) > 0 && !IsEngine(rest[0]) {
		name := path.Base(rest[0])
		known, wraps := wrapperOptions(name)
		if !wraps {
			return command{}
		}
		words := slices.Concat(take(1), takeOptions(known))
		for len(rest) > 0 && (rest[0] == "--" || isAssignment(rest[0])) {
			words = slices.Concat(words, take(1), takeOptions(known))
		}
		switch name {
		case "timeout":
			take(min(1, len(rest))) // its duration
		case "sudo":
			c.reach = slices.Concat(c.reach, words[:1], []string{"-n"}, words[1:]) // nobody is there to type a password
		case "env":
			c.reach = append(c.reach, words...)
		}
	}
	if len(rest) == 0 {
		return command{}
	}
	c.engine = path.Base(rest[0])
	c.reach = slices.Concat(c.reach, take(1), takeOptions(globalOptions()))
	if len(rest) > 1 && rest[0] == "container" {
		take(1)
	}
	if len(rest) == 0 {
		return command{}
	}
	c.verb = take(1)[0]
	c.head = slices.Clone(args[:len(args)-len(rest)])
	for n := runOptions().width(rest); c.creates() && n > 0; n = runOptions().width(rest) {
		c.options = append(c.options, take(n))
	}
	c.rest = rest
	return c
}

func (c command) creates() bool { return c.verb == "run" || c.verb == "create" }

// Creates reports whether a command is an engine's run or create.
func Creates(args []string) bool { return read(args).creates() }

// inDoubt reports whether reading has stopped short of the image.
func (c command) inDoubt() bool {
	return len(c.rest) > 0 && c.rest[0] != "--" && strings.HasPrefix(c.rest[0], "-")
}

func (c command) args() []string {
	return slices.Concat(c.head, slices.Concat(c.options...), c.rest)
}

// has reports whether the option is there, and not turned off.
func (c command) has(long string) (on bool) {
	for _, o := range c.options {
		if name, value := o.split(); name == long {
			on = value != "false"
		}
	}
	return on
}

func (c command) detaches() bool {
	return c.has("--detach") || slices.ContainsFunc(c.options, func(o option) bool {
		letters := o[0][1:]
		plain := letters[:len(letters)-len(strings.TrimLeft(letters, runOptions().shortPlain))]
		return strings.Contains(plain, "d") && !strings.HasSuffix(letters, "d=false")
	})
}

func isAssignment(word string) bool {
	name, _, found := strings.Cut(word, "=")
	return found && name != "" && !strings.Contains(name, "/")
}
