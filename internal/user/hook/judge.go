package hook

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"gpurun/internal/sys/shell"
	"gpurun/internal/text/display"
)

const (
	devicesVariable = "CUDA_VISIBLE_DEVICES"
	setByHand       = "setting " + devicesVariable + " by hand"
	placeholder     = "COMMAND"
	queueVariable   = "GPURUN_DIR"
	secondQueue     = "setting " + queueVariable + " would start a second one for the same GPUs"
	othersClaims    = "--release --yes would take away other people's claims"
	countOptions    = "--nproc-per-node --nproc --num-processes --num-gpus --tensor-parallel-size -tp --tp --tp-size -np"
	deepestShell    = 8
)

// devices is what a command's CUDA_VISIBLE_DEVICES has been set to.
type devices struct {
	count  int          // of GPUs named
	hidden bool         // it names none, so the command runs on the CPU
	undo   []shell.Edit // takes the assignment out
}

func parseDevices(list string, undo shell.Edit) devices {
	switch {
	case list == "" || list == "-1":
		return devices{hidden: true}
	case strings.Contains(list, "$"+devicesVariable) || strings.Contains(list, "${"+devicesVariable+"}"):
		return devices{}
	}
	return devices{count: strings.Count(list, ",") + 1, undo: []shell.Edit{undo}}
}

// An inspection goes through a command in the order in which it is written.
type inspection struct {
	command  string
	patterns []string
	depth    int

	exported devices
	queued   bool // it calls gpurun
	reserved bool // and has reserved GPUs by that
	releases bool // or drops claims that may be anybody's
	moved    bool // it sets GPURUN_DIR

	cause string
	edits []shell.Edit
}

// judge gives what makes a command GPU work outside gpurun, or "", and the command to
// use instead. A misuse of gpurun itself has none.
func judge(command string, patterns []string) (cause, instead string) {
	if len(command) > maxCommandBytes {
		return "", ""
	}
	in := &inspection{command: command, patterns: slices.Concat(patterns, usualPatterns())}
	in.script(shell.Whole(command))
	switch {
	case in.releases:
		return othersClaims, ""
	case in.moved && in.queued:
		return secondQueue, ""
	case in.cause != "":
		return in.cause, shell.Apply(command, append(in.edits, in.exported.undo...))
	case in.exported.count == 0 || in.queued:
		return "", ""
	}
	// Any of its commands may be the one that the variable was meant for.
	instead = placeholder
	if rest := strings.TrimSpace(shell.Apply(command, in.exported.undo)); rest != "true" {
		instead = "bash -c " + display.Quote(rest)
	}
	return setByHand, fmt.Sprintf("gpurun -n %d %s", in.exported.count, instead)
}

func (in *inspection) script(source shell.Text) {
	file, err := syntax.NewParser().Parse(strings.NewReader(source.Value), "")
	if err != nil || in.depth == deepestShell {
		return
	}
	in.depth++
	for node := range syntax.Preorder(file) {
		statement, ok := node.(*syntax.Stmt)
		if !ok {
			continue
		}
		switch command := statement.Cmd.(type) {
		case *syntax.DeclClause:
			in.export(source, command, command.Args)
		case *syntax.CallExpr:
			if len(command.Args) == 0 {
				in.export(source, command, command.Assigns)
			} else {
				in.call(source, command, statement.Redirs)
			}
		}
	}
	in.depth--
}

// cut takes out some words and the blanks after them.
func (in *inspection) cut(start, end int) shell.Edit {
	end = min(end, len(in.command))
	return shell.Edit{Start: start, End: len(in.command) - len(strings.TrimLeft(in.command[end:], " \t"))}
}

func (in *inspection) assigned(source shell.Text, assignments []*syntax.Assign) (d devices, found bool) {
	for _, a := range assignments {
		if a.Name == nil || a.Naked {
			continue
		}
		in.moved = in.moved || a.Name.Value == queueVariable
		if a.Name.Value == devicesVariable {
			d, found = parseDevices(source.Word(a.Value).Value, in.cut(source.Span(a))), true
		}
	}
	return d, found
}

// export notes an assignment that lasts beyond one command.
func (in *inspection) export(source shell.Text, statement syntax.Node, assignments []*syntax.Assign) {
	d, found := in.assigned(source, assignments)
	if !found {
		return
	}
	if d.count > 0 && len(assignments) == 1 {
		start, end := source.Span(statement)
		whole := shell.Edit{Start: start, End: end, With: "true"}
		after := in.cut(start, end).End
		for _, separator := range []string{"&&", ";", "\n"} {
			if rest, follows := strings.CutPrefix(in.command[after:], separator); follows && start == 0 &&
				strings.TrimSpace(rest) != "" {
				whole = in.cut(0, after+len(separator))
				break
			}
		}
		d.undo = []shell.Edit{whole}
	}
	d.undo = append(d.undo, in.exported.undo...)
	in.exported = d
}

// call looks through the wrappers for the program that does the work.
func (in *inspection) call(source shell.Text, call *syntax.CallExpr, redirects []*syntax.Redirect) {
	words := make([]shell.Text, len(call.Args))
	for i, arg := range call.Args {
		words[i] = source.Word(arg)
	}
	own, _ := in.assigned(source, call.Assigns)
	job := words // what gpurun is to run
	for len(words) > 0 && match(in.patterns, shell.Values(words)) == "" {
		w, wraps := shell.WrapperNamed(words[0].Program())
		if !wraps {
			break
		}
		if words[0].Value == "command" && len(words) > 1 && shell.Listed("-v -V", words[1].Value) {
			return
		}
		var assignments []shell.Text
		assignments, words = w.Unwrap(words[1:])
		for _, a := range assignments {
			in.moved = in.moved || strings.HasPrefix(a.Value, queueVariable+"=")
			if list, is := strings.CutPrefix(a.Value, devicesVariable+"="); is {
				own = parseDevices(list, in.cut(a.Start, a.End))
			}
		}
		if w.TakesLine && len(words) == 1 {
			in.script(words[0])
			return
		}
		if !w.InJob {
			job = words
		}
	}
	if len(words) == 0 || own.hidden {
		return
	}
	if cause := in.examine(source, words, redirects, own); cause != "" && !in.reserved {
		in.deny(cause, job, own)
	}
}

// examine gives what makes this program GPU work, or "".
func (in *inspection) examine(source shell.Text, words []shell.Text, redirects []*syntax.Redirect, own devices) string {
	program, args := words[0].Program(), words[1:]
	if program == "gpurun" {
		leading := args[:len(args)-len(shell.Wrapper{}.SkipOptions(args))] // what follows may be the task's
		in.queued, in.reserved = true, in.reserved || has(args, "--reserve")
		in.releases = in.releases || has(leading, "--release -r") && has(args, "--yes")
		return ""
	}
	cause := match(in.patterns, shell.Values(words))
	denials, queued := len(in.edits), in.queued
	// A script within sees the variable as if it had been exported.
	outer := in.exported.count
	in.exported.count, in.queued = cmp.Or(own.count, outer), false
	switch operands, isLine := shell.Operands(args); {
	case cause != "":
	case shell.IsPython(program):
		cause = matchPython(in.patterns, shell.Values(args))
		if cause == "" && in.exported.count > 0 {
			cause = setByHand
		}
	case program == "eval":
		in.script(shell.Join(args))
	case !shell.IsShell(program):
	case isLine:
		in.script(operands[0])
	case len(operands) > 0:
		cause = match(in.patterns, shell.Values(operands))
	default:
		in.scriptOnStdin(source, redirects)
	}
	if device, _ := option(args, "--device device"); device == "cpu" && cause != setByHand {
		cause = ""
	} else if strings.HasPrefix(device, "cuda") && (shell.IsPython(program) || strings.HasSuffix(program, ".py")) &&
		!has(args, "--help -h") {
		cause = cmp.Or(cause, "--device "+device)
	}
	if own.count > 0 {
		in.exported.count = outer
	}
	within := in.queued || len(in.edits) > denials
	in.queued = in.queued || queued
	switch {
	case within: // the script within has gpurun, or has been given it
		in.edits = append(in.edits, own.undo...)
		return ""
	case own.count > 0:
		return cmp.Or(cause, setByHand)
	case in.exported.hidden:
		return ""
	}
	return cause
}

func (in *inspection) scriptOnStdin(source shell.Text, redirects []*syntax.Redirect) {
	for _, redirect := range redirects {
		if redirect.Op == syntax.WordHdoc {
			in.script(source.Word(redirect.Word))
		} else if redirect.Hdoc != nil {
			in.script(source.Verbatim(redirect.Hdoc))
		}
	}
}

func (in *inspection) deny(cause string, job []shell.Text, own devices) {
	in.cause = cmp.Or(in.cause, display.Cut(cause, 100))
	wanted, words := option(job, countOptions)
	count, _ := strconv.Atoi(wanted) // 0 for auto
	// Given a count, DeepSpeed's launcher takes the first GPUs whatever the variable says.
	if strings.HasSuffix(cause, "deepspeed") && count > 0 {
		in.edits = append(in.edits, in.cut(words[0].Start, words[len(words)-1].End))
	}
	// These count the machine's GPUs, of which the job may get any. A script's own options may be named alike.
	launcher := job
	if script := slices.IndexFunc(job, func(word shell.Text) bool { return strings.HasSuffix(word.Value, ".py") }); script >= 0 {
		launcher = job[:script]
	}
	if list, words := option(launcher, "--gpu-ids"); strings.Contains(cause, "accelerate") && words != nil && list != "all" {
		count = cmp.Or(count, strings.Count(list, ",")+1)
		in.edits = append(in.edits, words[len(words)-1].Tail(len(list)).Replace("all"))
	}
	if list, words := option(launcher, "--include -i --exclude -e"); strings.HasSuffix(cause, "deepspeed") &&
		strings.HasPrefix(list, "localhost:") {
		if !has(words, "--exclude -e") {
			count = strings.Count(list, ",") + 1
		}
		in.edits = append(in.edits, in.cut(words[0].Start, words[len(words)-1].End))
	}
	count = cmp.Or(own.count, in.exported.count, max(count, 1))
	device, words := option(job, "--device device")
	if index, is := strings.CutPrefix(device, "cuda:"); is && index != "" && count == 1 { // a job's only GPU is 0
		in.edits = append(in.edits, words[len(words)-1].Tail(len(index)).Replace("0"))
	}
	in.edits = append(in.edits, shell.Edit{Start: job[0].Start, End: job[0].Start, With: fmt.Sprintf("gpurun -n %d ", count)})
	in.edits = append(in.edits, own.undo...)
}
