package hook

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// usualPatterns are GPU work for everyone. Each word is a glob: the first for a
// program, script or module, and the others for the arguments that follow it.
func usualPatterns() []string {
	return []string{
		"torchrun", "torch.distributed.run", "torch.distributed.launch",
		"accelerate launch", "accelerate-launch", "accelerate.commands.launch",
		"deepspeed", "vllm serve", "vllm.entrypoints.*", "train*.py",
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
	if slices.Contains(command, "--help") || len(command) == 2 && listed("-h --version", command[1]) {
		return ""
	}
	for _, pattern := range patterns {
		globs := strings.Fields(pattern)
		if len(globs) > 0 && len(globs) <= len(command) && slices.EqualFunc(globs, command[:len(globs)], fits) {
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
	target, isModule := pythonTarget(args)
	if found := match(patterns, target); found != "" || !isModule || len(target) == 0 {
		return found
	}
	if match(patterns, append([]string{strings.ReplaceAll(target[0], ".", "/") + ".py"}, target[1:]...)) != "" {
		return "python -m " + target[0]
	}
	return ""
}

// wantedGPUs reads the count from a launcher's options, and gives the words that hold it.
func wantedGPUs(args []text) (count int, words []text) {
	for i, arg := range args {
		name, value, attached := strings.Cut(arg.value, "=")
		if !listed("--nproc-per-node --nproc --num-processes --num-gpus --tensor-parallel-size -tp", strings.ReplaceAll(name, "_", "-")) {
			continue
		}
		if words = args[i : i+1]; !attached && i+1 < len(args) {
			value, words = args[i+1].value, args[i:i+2]
		}
		if count, _ = strconv.Atoi(value); count > 0 {
			return count, words
		}
	}
	return 0, nil
}
