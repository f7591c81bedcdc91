package framework

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"gpurun/internal/job"
	"gpurun/internal/sys/shell"
	"gpurun/internal/task/container"
)

const (
	devicesVariable = "CUDA_VISIBLE_DEVICES"
	argumentEnd     = "\x00" // which no argument holds, so that a list of them can be edited as one text

	// To another gpurun the variable only narrows its choice, and a container counts its own GPUs from 0.
	renumberers = "gpurun docker podman nerdctl"

	maxFileBytes = 128 << 10 // the parser recurses, and a stack overflow cannot be recovered from
	maxScripts   = 32        // strings and files, of which one may well call itself
)

// A Command is what could be learned of a job's command without running it.
type Command struct {
	spec *job.Spec
	args []string
	env  job.Env // the user's own

	launchers []*launcher
	choices   []choice
	clearings []clearing
	mounted   []naming // in containers
	assigned  job.Env  // what the command sets, anywhere
	programs  []string // that it runs, with the wrappers

	dockerIsPodman bool
	hiddenEngine   string // what starts a container in a way that no shim sees

	background, repeats bool // it has an &; it has a loop or a function
	scripts             int
}

// A scope is what holds at one point of a command.
type scope struct {
	source  string // the text that the point is in
	fixed   string // names that text, if it cannot be rewritten
	space   string // between its words
	perhaps bool   // the point may never be reached
	dir     string // "" if unknown
	env     job.Env
	visible []shell.Text // its CUDA_VISIBLE_DEVICES, if the command has set that
}

// A choice is an assignment to CUDA_VISIBLE_DEVICES.
type choice struct {
	scope
	list     shell.Text
	exported bool
}

// A clearing is an env that takes CUDA_VISIBLE_DEVICES away from the program after it.
type clearing struct {
	scope
	program shell.Text
}

// Read reads the command of a job that is no sweep, for a task with so many GPUs.
func Read(spec *job.Spec, gpus int) *Command {
	c := &Command{spec: spec, args: spec.TaskArgs(gpus), env: spec.Env.Unmarked()}
	if !spec.OldRules {
		words := shell.Whole(strings.Join(c.args, argumentEnd)).Split(argumentEnd)
		c.call(&scope{space: argumentEnd, dir: spec.Dir, env: c.env}, nil, words)
	}
	if container.Mentioned(c.args) {
		path, _ := c.env.Lookup("PATH")
		c.dockerIsPodman = container.DockerIsPodman(path)
	}
	return c
}

// userSets reports whether any of the variables is inherited, or set by the command.
func (c *Command) userSets(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, inherited := c.env.Lookup(name)
		_, assigned := c.assigned.Lookup(name)
		return inherited || assigned
	})
}

// value is what the command sets a variable to, if that is written out, or else what it inherits.
func (c *Command) value(name string) string {
	value, set := c.assigned.Lookup(name)
	if !set || computed(value) {
		value, _ = c.env.Lookup(name)
	}
	return value
}

func (c *Command) runs(programs string) bool {
	return slices.ContainsFunc(c.programs, func(program string) bool { return shell.Listed(programs, program) })
}

// script goes through shell source in the order in which it is written.
func (c *Command) script(s scope, source shell.Text) {
	c.scripts++
	if c.scripts > maxScripts {
		return
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(source.Value), "")
	if err != nil {
		return
	}
	s.source, s.space = source.Value, " "
	if !source.Unbroken() {
		s.fixed = cmp.Or(s.fixed, "a string within the command")
	}
	perhaps, branchEnd := s.perhaps, uint(0)
	for node := range syntax.Preorder(file) {
		s.perhaps = perhaps || node.Pos().Offset() < branchEnd
		if branches(node) {
			branchEnd = max(branchEnd, node.End().Offset())
		}
		switch node := node.(type) {
		case *syntax.Stmt:
			c.background = c.background || node.Background
		case *syntax.ForClause, *syntax.WhileClause, *syntax.FuncDecl:
			c.repeats = true
		case *syntax.DeclClause:
			c.assign(&s, assignments(source, node.Args), true)
		case *syntax.CallExpr:
			words := make([]shell.Text, len(node.Args))
			for i, arg := range node.Args {
				words[i] = source.Word(arg)
			}
			c.call(&s, assignments(source, node.Assigns), words)
			perhaps = perhaps || endsWell(shell.Values(words))
		}
	}
}

func branches(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.IfClause, *syntax.CaseClause, *syntax.WhileClause, *syntax.FuncDecl:
		return true
	case *syntax.BinaryCmd:
		return node.Op == syntax.AndStmt || node.Op == syntax.OrStmt
	}
	return false
}

// endsWell reports whether a command ends its script, other than with an error.
func endsWell(words []string) bool {
	return len(words) > 0 && words[0] == "exit" && number(words[len(words)-1]) == 0 || len(words) > 1 && words[0] == "exec"
}

type assignment struct {
	name  string
	value shell.Text
}

func assignments(source shell.Text, nodes []*syntax.Assign) (list []assignment) {
	for _, a := range nodes {
		if a.Name != nil && !a.Naked {
			list = append(list, assignment{a.Name.Value, source.Word(a.Value)})
		}
	}
	return list
}

func (c *Command) assign(s *scope, list []assignment, exported bool) {
	for _, a := range list {
		setting := a.name + "=" + a.value.Value
		s.env, c.assigned = s.env.With(setting), c.assigned.With(setting)
		if a.name == devicesVariable {
			s.visible = a.value.Split(",")
			c.choices = append(c.choices, choice{*s, a.value, exported})
		}
	}
}

// call looks through the wrappers for the program that does the work.
func (c *Command) call(outer *scope, settings []assignment, words []shell.Text) {
	switch {
	case len(words) == 0:
		c.assign(outer, settings, true)
		return
	case words[0].Value == "cd" || words[0].Value == "pushd":
		outer.dir = outer.locate(words[len(words)-1].Value)
		return
	}
	s, cleared, sudo := *outer, shell.Text{}, false
	for len(words) > 0 {
		program := words[0].Program()
		c.programs = appendNew(c.programs, program)
		w, wraps := shell.WrapperNamed(program)
		if !wraps {
			break
		}
		given, rest := w.Unwrap(words[1:])
		options := shell.Values(words[1 : len(words)-len(rest)])
		if program == "env" && len(rest) > 0 && clearsDevices(options) {
			cleared = rest[0]
		}
		if slices.ContainsFunc(options, changesDirectory) {
			s.dir = ""
		}
		sudo = sudo || program == "sudo"
		if program == "xargs" {
			c.background, c.repeats = true, true
		}
		for _, word := range given {
			name, value, _ := strings.Cut(word.Value, "=")
			settings = append(settings, assignment{name, word.Tail(len(value))})
			if name == devicesVariable {
				cleared = shell.Text{}
			}
		}
		words = rest
	}
	if len(words) == 0 {
		return
	}
	if shell.Listed(renumberers, words[0].Program()) {
		c.findContainer(s, words)
		c.noteEngine(s, words, sudo)
		return
	}
	if cleared.Value != "" {
		c.clearings = append(c.clearings, clearing{s, cleared})
	}
	c.assign(&s, settings, false)
	c.examine(s, words)
}

func (c *Command) findContainer(s scope, words []shell.Text) {
	if s.fixed != "" || c.spec.Slurm {
		return
	}
	for _, list := range container.Lists(shell.Values(words)) {
		if names := gpuNames(words[list.Arg].Slice(list.From, list.To)); names != nil {
			c.mounted = append(c.mounted, naming{list.Prefix, names})
		}
	}
}

func clearsDevices(options []string) bool {
	return slices.ContainsFunc(options, func(option string) bool {
		return shell.Listed("-i --ignore-environment "+devicesVariable+" -u"+devicesVariable+" --unset="+devicesVariable,
			option)
	})
}

func changesDirectory(option string) bool {
	name, _, _ := strings.Cut(option, "=")
	return shell.Listed("-C --chdir --cwd --directory", name)
}

func (c *Command) examine(s scope, words []shell.Text) {
	program := words[0].Program()
	switch operands, isLine := shell.Operands(words[1:]); {
	case shell.IsShell(program) && isLine:
		c.script(s, operands[0])
	case shell.IsShell(program) && len(operands) > 0:
		c.scriptFile(s, operands[0].Value, false)
	case shell.IsPython(program):
		if target, _ := shell.PythonTarget(shell.Values(words[1:])); len(target) > 0 {
			c.findLauncher(s, filepath.Base(target[0]), words[len(words)-len(target):])
		}
	default:
		if found := c.findLauncher(s, program, words); !found && strings.Contains(words[0].Value, "/") {
			c.scriptFile(s, words[0].Value, !strings.HasSuffix(program, ".sh"))
		}
	}
}

// scriptFile reads a shell script. One that may be any kind of program must name a shell in its first line.
func (c *Command) scriptFile(s scope, name string, anyKind bool) {
	text, _ := readFile(s.locate(name))
	first, _, _ := strings.Cut(text, "\n")
	namesShell := strings.HasPrefix(first, "#!") &&
		slices.ContainsFunc(strings.Fields(first), func(word string) bool { return shell.IsShell(filepath.Base(word)) })
	if namesShell || !anyKind {
		s.fixed = name
		c.script(s, shell.Whole(text))
	}
}

// locate gives a file's absolute path, or "" if that cannot be told.
func (s *scope) locate(name string) string {
	if rest, inHome := strings.CutPrefix(name, "~/"); inHome {
		home, _ := s.env.Lookup("HOME")
		name = home + "/" + rest
	}
	switch {
	case computed(name):
		return ""
	case filepath.IsAbs(name):
		return name
	case s.dir == "":
		return ""
	}
	return s.dir + "/" + name
}

// readFile leaves a pipe unread, since its contents are the task's.
func readFile(path string) (text string, found bool) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return "", false
	}
	data, err := os.ReadFile(path)
	return string(data), err == nil
}
