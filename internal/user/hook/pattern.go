package hook

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"gpurun/internal/sys/shell"
)

// usualPatterns are GPU work for everyone. Each word is a glob: the first for a
// program, script or module, and the others for the arguments that follow it.
// The first pattern that fits decides, and one with ! says that it is none.
func usualPatterns() []string {
	return []string{
		"torchrun", "torch.distributed.run", "torch.distributed.launch",
		"accelerate launch", "accelerate-launch", "accelerate.commands.launch",
		"deepspeed", "vllm serve", "vllm.entrypoints.*", "sglang.launch_server", "finetune*.py",
		"!train*_split.py", "!train*_curve*.py", "!train*_plot*.py", "train*.py",
	}
}

// CheckPattern reports a pattern that can match nothing.
func CheckPattern(pattern string) error {
	for _, glob := range strings.Fields(pattern) {
		if _, err := path.Match(glob, ""); err != nil {
			return fmt.Errorf("the hook pattern %q is not a valid glob", pattern)
		}
	}
	return nil
}

// match gives the words that make a command GPU work, or "".
func match(patterns, command []string) string {
	for _, pattern := range patterns {
		pattern, excepts := strings.CutPrefix(pattern, "!")
		globs := strings.Fields(pattern)
		if len(globs) > 0 && len(globs) <= len(command) && slices.EqualFunc(globs, command[:len(globs)], fits) {
			if excepts || slices.Contains(command, "--help") || len(command) == 2 && shell.Listed("-h --version", command[1]) {
				break
			}
			return strings.Join(command[:len(globs)], " ")
		}
	}
	return ""
}

// fits compares a glob with as many of a path's last parts as it has itself.
func fits(glob, word string) bool {
	glob = strings.TrimPrefix(glob, "./")
	parts := strings.Split(word, "/")
	parts = parts[max(len(parts)-strings.Count(glob, "/")-1, 0):]
	matched, _ := path.Match(glob, strings.Join(parts, "/")) // a bad glob matches nothing
	return matched
}

// matchPython takes python -m pkg.train for pkg/train.py as well.
func matchPython(patterns, args []string) string {
	target, isModule := shell.PythonTarget(args)
	if found := match(patterns, target); found != "" || !isModule || len(target) == 0 {
		return found
	}
	if match(patterns, append([]string{strings.ReplaceAll(target[0], ".", "/") + ".py"}, target[1:]...)) != "" {
		return "python -m " + target[0]
	}
	return ""
}

// option gives the value of the first of the named options, and the words that hold it.
func option(args []shell.Text, names string) (value string, words []shell.Text) {
	for i, arg := range args {
		name, value, attached := strings.Cut(arg.Value, "=")
		if !shell.Listed(names, strings.ReplaceAll(name, "_", "-")) {
			continue
		}
		if attached || i+1 == len(args) {
			return value, args[i : i+1]
		}
		return args[i+1].Value, args[i : i+2]
	}
	return "", nil
}

func has(args []shell.Text, names string) bool {
	_, words := option(args, names)
	return words != nil
}
