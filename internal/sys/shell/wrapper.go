package shell

import (
	"slices"
	"strings"
)

// A Wrapper is a program that runs the command that follows its own arguments.
type Wrapper struct {
	verbs     string // one of which must come first
	valued    string // its options that take the next word
	paired    string // and those that take two
	operands  int    // between the options and the command
	assigns   bool   // it takes NAME=VALUE
	InJob     bool   // gpurun goes before it, not after it
	TakesLine bool   // a single word is a shell command
}

// WrapperNamed finds a wrapper by its program's name.
func WrapperNamed(program string) (w Wrapper, known bool) {
	switch program {
	case "nohup", "setsid", "builtin", "command":
	case "exec":
		w.valued = "-a"
	case "env":
		w = Wrapper{valued: "-u --unset -C --chdir", assigns: true}
	case "sudo":
		w = Wrapper{valued: "-u --user -g --group -D --chdir -p", assigns: true}
	case "xargs":
		w.valued = "-a -d -E -I -L -n -P -s"
	case "screen":
		w.valued = "-S -dmS -DmS -dmLS -c -Logfile"
	case "tmux":
		w = Wrapper{
			verbs: "new new-session new-window neww split-window splitw", valued: "-L -S -f -s -ds -n -c -t -x -y -e",
			TakesLine: true,
		}
	case "time":
		w = Wrapper{valued: "-f --format -o --output", InJob: true}
	case "timeout":
		w = Wrapper{valued: "-k --kill-after -s --signal", operands: 1, InJob: true}
	case "nice", "ionice", "stdbuf":
		w = Wrapper{valued: "-n -c -i -o -e", InJob: true}
	case "taskset":
		w = Wrapper{operands: 1, InJob: true}
	case "numactl":
		w = Wrapper{valued: "-N -m -C -i -p", InJob: true}
	case "mpirun", "mpiexec":
		w = Wrapper{
			valued: "-np -n -N -x -H --host --hostfile --bind-to -bind-to --map-by -map-by", paired: "--mca -mca", InJob: true,
		}
	case "uv":
		w = Wrapper{verbs: "run", valued: uvOptions, InJob: true}
	case "uvx":
		w = Wrapper{valued: uvOptions, InJob: true}
	case "poetry", "pipenv", "pdm", "hatch", "rye", "pixi", "conda", "mamba", "micromamba":
		w = Wrapper{
			verbs: "run", valued: "-n --name -p --prefix --cwd -e --environment -C --directory --manifest-path", InJob: true,
		}
	default:
		return w, false
	}
	return w, true
}

const uvOptions = "--with -w --with-editable --with-requirements --python -p --project --directory --extra --group " +
	"--only-group --no-group --package --env-file --index --index-url --extra-index-url --from --cache-dir"

// Listed reports whether the word is among those of the list.
func Listed(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// Unwrap gives the command among a wrapper's arguments, or nothing if it runs none.
func (w Wrapper) Unwrap(args []Text) (assignments, command []Text) {
	if w.verbs != "" {
		args = w.SkipOptions(args)
		if len(args) == 0 || !Listed(w.verbs, args[0].Value) {
			return nil, nil
		}
		args = args[1:]
	}
	args = w.SkipOptions(args)
	for w.assigns && len(args) > 0 && strings.Index(args[0].Value, "=") > 0 {
		assignments, args = append(assignments, args[0]), args[1:]
	}
	return assignments, args[min(w.operands, len(args)):]
}

// SkipOptions gives what follows the wrapper's options.
func (w Wrapper) SkipOptions(args []Text) []Text {
	for len(args) > 0 && args[0].IsOption() {
		length := 1
		if Listed(w.valued, args[0].Value) {
			length = 2
		} else if Listed(w.paired, args[0].Value) {
			length = 3
		}
		args = args[min(length, len(args)):]
	}
	return args
}

// IsShell reports whether the program reads the Bourne shell's language.
func IsShell(program string) bool { return Listed("sh bash dash zsh ksh", program) }

// Operands gives what follows a shell's options, and whether the first of them is the command itself.
func Operands(args []Text) (operands []Text, isLine bool) {
	operands = Wrapper{valued: "-o -O -eo -euo -euxo --rcfile"}.SkipOptions(args)
	for _, option := range args[:len(args)-len(operands)] {
		if option.IsOption() && option.Value[1] != '-' {
			if strings.Contains(option.Value, "n") { // it only checks the syntax
				return []Text{{}}, false
			}
			isLine = isLine || strings.Contains(option.Value, "c")
		}
	}
	return operands, isLine && len(operands) > 0
}

// IsPython reports whether the program is a Python of any version.
func IsPython(program string) bool {
	return Listed("python ipython pypy", strings.TrimRight(program, "0123456789.t"))
}

// PythonTarget gives the script or module that Python is to run, with its arguments.
func PythonTarget(args []string) (target []string, isModule bool) {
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
