package sandbox

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/sys/proc"
)

// brief reports whether all the callers can be read, and none waits for a job. A
// prompt, an editor or any other program that is not known may stay for days.
func brief(callers []ancestor) bool {
	for _, caller := range callers {
		args := proc.Args(caller.pid)
		if len(args) == 0 {
			return false
		}
		switch strings.TrimRight(filepath.Base(args[0]), "0123456789.") {
		case "timeout", "time", "xargs", "uv":
		case "sh", "bash", "dash", "zsh", "ksh":
			script := readProgram(caller.pid, args)
			if script == "" || waits(script, "--wait", "--attach", "--follow") {
				return false
			}
		case "python":
			// One that does not name gpurun is a tool such as Jupyter, whose work is elsewhere.
			script := readProgram(caller.pid, args)
			if !strings.Contains(script, "gpurun") || waits(script, "--wait", "wait(", "result(", "sleep(", "Executor") {
				return false
			}
		default:
			return false
		}
	}
	return true
}

// waits reports whether the script has one of these words, other than in the job's own command.
func waits(script string, words ...string) bool {
	own := strings.Join(os.Args, " ")
	return slices.ContainsFunc(words, func(word string) bool { return strings.Count(script, word) > strings.Count(own, word) })
}

// readProgram is what an interpreter runs: the string after -c, or its script. It is "" for a prompt.
func readProgram(pid int, args []string) string {
	for i := 1; i < len(args); i++ {
		switch arg := args[i]; {
		case !strings.HasPrefix(arg, "-"):
			if !filepath.IsAbs(arg) {
				arg = "/proc/" + strconv.Itoa(pid) + "/cwd/" + arg
			}
			return readScript(arg)
		case !strings.HasPrefix(arg, "--") && strings.Contains(arg, "c"):
			return strings.Join(args[i+1:], " ")
		}
	}
	return ""
}

func readScript(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "" // a pipe's text is its reader's
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 1<<20)) // as much as there is
	return string(text)
}
