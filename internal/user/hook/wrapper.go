package hook

import (
	"slices"
	"strings"
)

// A wrapper is a program that runs the command that follows its own arguments.
type wrapper struct {
	verbs     string // one of which must come first
	valued    string // its options that take the next word
	paired    string // and those that take two
	operands  int    // between the options and the command
	assigns   bool   // it takes NAME=VALUE
	inJob     bool   // gpurun goes before it, not after it
	takesLine bool   // a single word is a shell command
}

func wrapperNamed(program string) (w wrapper, known bool) {
	switch program {
	case "nohup", "setsid", "builtin", "command":
	case "exec":
		w.valued = "-a"
	case "env":
		w = wrapper{valued: "-u --unset -C --chdir", assigns: true}
	case "sudo":
		w = wrapper{valued: "-u --user -g --group -D --chdir -p", assigns: true}
	case "xargs":
		w.valued = "-a -d -E -I -L -n -P -s"
	case "screen":
		w.valued = "-S -dmS -DmS -dmLS -c -Logfile"
	case "tmux":
		w = wrapper{verbs: "new new-session new-window neww split-window splitw", valued: "-L -S -f -s -ds -n -c -t -x -y -e", takesLine: true}
	case "time":
		w = wrapper{valued: "-f --format -o --output", inJob: true}
	case "timeout":
		w = wrapper{valued: "-k --kill-after -s --signal", operands: 1, inJob: true}
	case "nice", "ionice", "stdbuf":
		w = wrapper{valued: "-n -c -i -o -e", inJob: true}
	case "taskset":
		w = wrapper{operands: 1, inJob: true}
	case "numactl":
		w = wrapper{valued: "-N -m -C -i -p", inJob: true}
	case "mpirun", "mpiexec":
		w = wrapper{valued: "-np -n -N -x -H --host --hostfile --bind-to -bind-to --map-by -map-by", paired: "--mca -mca", inJob: true}
	case "uv":
		w = wrapper{verbs: "run", valued: uvOptions, inJob: true}
	case "uvx":
		w = wrapper{valued: uvOptions, inJob: true}
	case "poetry", "pipenv", "pdm", "hatch", "rye", "pixi", "conda", "mamba", "micromamba":
		w = wrapper{verbs: "run", valued: "-n --name -p --prefix --cwd -e --environment -C --directory --manifest-path", inJob: true}
	default:
		return w, false
	}
	return w, true
}

const uvOptions = "--with -w --with-editable --with-requirements --python -p --project --directory --extra --group " +
	"--only-group --no-group --package --env-file --index --index-url --extra-index-url --from --cache-dir"

func listed(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// unwrap gives the command among a wrapper's arguments, or nothing if it runs none.
func (w wrapper) unwrap(args []text) (assignments, command []text) {
	if w.verbs != "" {
		if args = w.skipOptions(args); len(args) == 0 || !listed(w.verbs, args[0].value) {
			return nil, nil
		}
		args = args[1:]
	}
	args = w.skipOptions(args)
	for w.assigns && len(args) > 0 && strings.Index(args[0].value, "=") > 0 {
		assignments, args = append(assignments, args[0]), args[1:]
	}
	return assignments, args[min(w.operands, len(args)):]
}

func (w wrapper) skipOptions(args []text) []text {
	for len(args) > 0 && args[0].isOption() {
		length := 1
		if listed(w.valued, args[0].value) {
			length = 2
		} else if listed(w.paired, args[0].value) {
			length = 3
		}
		args = args[min(length, len(args)):]
	}
	return args
}

func isShell(program string) bool { return listed("sh bash dash zsh ksh", program) }

// shellOperands gives what follows a shell's options, and whether the first of them is the command itself.
func shellOperands(args []text) (operands []text, isLine bool) {
	operands = wrapper{valued: "-o -O -eo -euo -euxo --rcfile"}.skipOptions(args)
	for _, option := range args[:len(args)-len(operands)] {
		if option.isOption() && option.value[1] != '-' {
			if strings.Contains(option.value, "n") { // it only checks the syntax
				return []text{{}}, false
			}
			isLine = isLine || strings.Contains(option.value, "c")
		}
	}
	return operands, isLine && len(operands) > 0
}

func isPython(program string) bool {
	return listed("python ipython pypy", strings.TrimRight(program, "0123456789.t"))
}

// pythonTarget gives the script or module that Python is to run, with its arguments.
func pythonTarget(args []string) (target []string, isModule bool) {
	for ; len(args) > 0 && strings.HasPrefix(args[0], "-"); args = args[1:] {
		option := args[0][1:]
		switch letters := strings.TrimLeft(option, "bBdEiIOPqsSuv"); {
		case letters == "m":
			return args[1:], true
		case strings.HasPrefix(letters, "m"):
			return append([]string{letters[1:]}, args[1:]...), true
		case option == "" || strings.HasPrefix(letters, "c"):
			return nil, false
		case (letters == "W" || letters == "X") && len(args) > 1:
			args = args[1:]
		}
	}
	return args, false
}
