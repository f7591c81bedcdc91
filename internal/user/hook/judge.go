package hook

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"gpurun/internal/view/display"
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

// An edit replaces part of the agent's command.
type edit struct {
	start, end int
	with       string
}

// devices is what a command's CUDA_VISIBLE_DEVICES has been set to.
type devices struct {
	count  int    // of GPUs named
	hidden bool   // it names none, so the command runs on the CPU
	undo   []edit // takes the assignment out
}

func parseDevices(list string, undo edit) devices {
	switch {
	case list == "" || list == "-1":
		return devices{hidden: true}
	case strings.Contains(list, "$"+devicesVariable) || strings.Contains(list, "${"+devicesVariable+"}"):
		return devices{}
	}
	return devices{count: strings.Count(list, ",") + 1, undo: []edit{undo}}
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
	edits []edit
}

// judge gives what makes a command GPU work outside gpurun, or "", and the command to
// use instead. A misuse of gpurun itself has none.
func judge(command string, patterns []string) (cause, instead string) {
	if len(command) > maxCommandBytes {
		return "", ""
	}
	in := &inspection{command: command, patterns: slices.Concat(patterns, usualPatterns())}
	in.script(wholeCommand(command))
	switch {
	case in.releases:
		return othersClaims, ""
	case in.moved && in.queued:
		return secondQueue, ""
	case in.cause != "":
		return in.cause, apply(command, append(in.edits, in.exported.undo...))
	case in.exported.count == 0 || in.queued:
		return "", ""
	}
	// Any of its commands may be the one that the variable was meant for.
	instead = placeholder
	if rest := strings.TrimSpace(apply(command, in.exported.undo)); rest != "true" {
		instead = "bash -c " + display.Quote(rest)
	}
	return setByHand, fmt.Sprintf("gpurun -n %d %s", in.exported.count, instead)
}

func apply(command string, edits []edit) string {
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Or(a.start-b.start, a.end-b.end) })
	var edited strings.Builder
	done := 0
	for _, e := range slices.Compact(edits) {
		if e.start >= done && e.start <= e.end && e.end <= len(command) {
			edited.WriteString(command[done:e.start] + e.with)
			done = e.end
		}
	}
	return edited.String() + command[done:]
}

func (in *inspection) script(source text) {
	file, err := syntax.NewParser().Parse(strings.NewReader(source.value), "")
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
func (in *inspection) cut(start, end int) edit {
	end = min(end, len(in.command))
	return edit{start: start, end: len(in.command) - len(strings.TrimLeft(in.command[end:], " \t"))}
}

func (in *inspection) assigned(source text, assignments []*syntax.Assign) (d devices, found bool) {
	for _, a := range assignments {
		if a.Name == nil || a.Naked {
			continue
		}
		if in.moved = in.moved || a.Name.Value == queueVariable; a.Name.Value == devicesVariable {
			d, found = parseDevices(source.word(a.Value).value, in.cut(source.span(a))), true
		}
	}
	return d, found
}

// export notes an assignment that lasts beyond one command.
func (in *inspection) export(source text, statement syntax.Node, assignments []*syntax.Assign) {
	d, found := in.assigned(source, assignments)
	if !found {
		return
	}
	if d.count > 0 && len(assignments) == 1 {
		start, end := source.span(statement)
		whole := edit{start, end, "true"}
		after := in.cut(start, end).end
		for _, separator := range []string{"&&", ";", "\n"} {
			if rest, follows := strings.CutPrefix(in.command[after:], separator); follows && start == 0 && strings.TrimSpace(rest) != "" {
				whole = in.cut(0, after+len(separator))
				break
			}
		}
		d.undo = []edit{whole}
	}
	d.undo = append(d.undo, in.exported.undo...)
	in.exported = d
}

// call looks through the wrappers for the program that does the work.
func (in *inspection) call(source text, call *syntax.CallExpr, redirects []*syntax.Redirect) {
	words := make([]text, len(call.Args))
	for i, arg := range call.Args {
		words[i] = source.word(arg)
	}
	own, _ := in.assigned(source, call.Assigns)
	job := words // what gpurun is to run
	for len(words) > 0 && match(in.patterns, values(words)) == "" {
		w, wraps := wrapperNamed(words[0].program())
		if !wraps {
			break
		}
		if words[0].value == "command" && len(words) > 1 && listed("-v -V", words[1].value) {
			return
		}
		var assignments []text
		assignments, words = w.unwrap(words[1:])
		for _, a := range assignments {
			in.moved = in.moved || strings.HasPrefix(a.value, queueVariable+"=")
			if list, is := strings.CutPrefix(a.value, devicesVariable+"="); is {
				own = parseDevices(list, in.cut(a.start, a.end))
			}
		}
		if w.takesLine && len(words) == 1 {
			in.script(words[0])
			return
		}
		if !w.inJob {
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
func (in *inspection) examine(source text, words []text, redirects []*syntax.Redirect, own devices) string {
	program, args := words[0].program(), words[1:]
	if program == "gpurun" {
		leading := args[:len(args)-len(wrapper{}.skipOptions(args))] // what follows may be the task's
		in.queued, in.reserved = true, in.reserved || has(args, "--reserve")
		in.releases = in.releases || has(leading, "--release -r") && has(args, "--yes")
		return ""
	}
	cause := match(in.patterns, values(words))
	denials, queued := len(in.edits), in.queued
	// A script within sees the variable as if it had been exported.
	outer := in.exported.count
	in.exported.count, in.queued = cmp.Or(own.count, outer), false
	switch operands, isLine := shellOperands(args); {
	case cause != "":
	case isPython(program):
		if cause = matchPython(in.patterns, values(args)); cause == "" && in.exported.count > 0 {
			cause = setByHand
		}
	case program == "eval":
		in.script(join(args))
	case !isShell(program):
	case isLine:
		in.script(operands[0])
	case len(operands) > 0:
		cause = match(in.patterns, values(operands))
	default:
		in.scriptOnStdin(source, redirects)
	}
	if device, _ := option(args, "--device device"); device == "cpu" && cause != setByHand {
		cause = ""
	} else if strings.HasPrefix(device, "cuda") && (isPython(program) || strings.HasSuffix(program, ".py")) && !has(args, "--help -h") {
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

func (in *inspection) scriptOnStdin(source text, redirects []*syntax.Redirect) {
	for _, redirect := range redirects {
		if redirect.Op == syntax.WordHdoc {
			in.script(source.word(redirect.Word))
		} else if redirect.Hdoc != nil {
			in.script(source.verbatim(redirect.Hdoc))
		}
	}
}

func (in *inspection) deny(cause string, job []text, own devices) {
	in.cause = cmp.Or(in.cause, display.Cut(cause, 100))
	wanted, words := option(job, countOptions)
	count, _ := strconv.Atoi(wanted) // 0 for auto
	// Given a count, DeepSpeed's launcher takes the first GPUs whatever the variable says.
	if strings.HasSuffix(cause, "deepspeed") && count > 0 {
		in.edits = append(in.edits, in.cut(words[0].start, words[len(words)-1].end))
	}
	count = cmp.Or(own.count, in.exported.count, max(count, 1))
	device, words := option(job, "--device device")
	if index, is := strings.CutPrefix(device, "cuda:"); is && index != "" && count == 1 { // a job's only GPU is 0
		origins := words[len(words)-1].origins
		in.edits = append(in.edits, edit{origins[len(origins)-len(index)], origins[len(origins)-1] + 1, "0"})
	}
	in.edits = append(in.edits, edit{job[0].start, job[0].start, fmt.Sprintf("gpurun -n %d ", count)})
	in.edits = append(in.edits, own.undo...)
}
