package history

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"golang.org/x/sys/unix"
)

// Output is the line of a job's log that says most about it. Only its owner has one.
type Output struct {
	Line     string
	Error    bool   // the line is an error message, and not just the last
	Class    string // of that error
	CutBytes int64  // that the log has lost for lack of room
	CutNote  string // says so
}

// Failure is the runs of a sweep that have failed for one cause.
type Failure struct {
	ID     int64    `json:"id"`
	Cause  string   `json:"cause"`
	Runs   []int64  `json:"runs"`
	Shared []string `json:"shared"` // the NAME=VALUE that they all have, and some other run has not
}

// Fails reports whether the job ended badly. One that was cancelled did not.
func (r Line) Fails() bool { return r.State == Failed || r.State == TimedOut || r.State == Lost }

// Cause says in a few words why a job failed, or is "" if it did not.
func (r Line) Cause(output Output) string {
	const signalled = 128
	code := *cmp.Or(r.ExitCode, new(0))
	signal := unix.SignalName(syscall.Signal(max(code-signalled, 0)))
	class := cmp.Or(output.Class, r.CauseClass)
	switch {
	case !r.Fails():
		return ""
	case r.State == TimedOut:
		return "out of time"
	case r.State == Lost:
		return "lost"
	case signal == "SIGKILL" || signal == "SIGTERM": // from outside, whatever it had printed
		return cmp.Or(r.Reason, "killed by "+signal)
	case class == OutOfGPUMemory:
		return class
	case signal != "" && !blamesGPU(class):
		return "killed by " + signal
	case output.Error:
		return output.Line
	case r.Started.IsZero() || r.ExitCode == nil || r.Runs > 0:
		return cmp.Or(r.Reason, Failed)
	}
	return cmp.Or(class, r.exitCause())
}

// exitCause is all that can be said of a failure whose log names no error.
func (r Line) exitCause() string { return "exit code " + r.exit() }

// Failures groups the failed ones of a sweep's runs by cause, the largest group
// first. With a nil output, the causes are those that anybody may see.
func Failures(runs []Line, output func(Line) Output) []Failure {
	return GroupFailures(slices.Values(runs), output)
}

// GroupFailures is Failures for more runs than can be held. A group has the runs of one sweep.
func GroupFailures(runs iter.Seq[Line], output func(Line) Output) []Failure {
	groups, byKind, having, described := []Failure{}, map[string]int{}, map[string]int{}, 0
	for r := range runs {
		for _, param := range r.Params {
			having[param]++
		}
		if len(r.Params) > 0 {
			described++
		}
		if r.Run == 0 || !r.Fails() {
			continue
		}
		var said Output
		if output != nil {
			said = output(r)
		}
		cause := r.Cause(said)
		kind := cause
		if cause == said.Line {
			kind = withoutNumbers(cause)
		}
		kind = strconv.FormatInt(r.ID, 10) + " " + kind
		i, seen := byKind[kind]
		if !seen {
			i, byKind[kind] = len(groups), len(groups)
			groups = append(groups, Failure{ID: r.ID, Cause: cause, Shared: append([]string{}, r.Params...)})
		}
		g := &groups[i]
		g.Cause, g.Runs = inCommon(g.Cause, cause), append(g.Runs, r.Run)
		g.Shared = slices.DeleteFunc(g.Shared, func(param string) bool { return !slices.Contains(r.Params, param) })
	}
	for i := range groups {
		groups[i].Shared = slices.DeleteFunc(groups[i].Shared, func(param string) bool {
			return having[param] == described
		})
	}
	slices.SortStableFunc(groups, func(a, b Failure) int { return len(b.Runs) - len(a.Runs) })
	return groups
}

// withoutNumbers is the same for messages that differ only in sizes, steps and the like.
func withoutNumbers(message string) string {
	words := strings.Split(message, " ")
	for i, word := range words {
		if strings.ContainsFunc(word, unicode.IsDigit) {
			words[i] = "0"
		}
	}
	return strings.Join(words, " ")
}

// inCommon blanks the words in which two messages of one kind differ.
func inCommon(a, b string) string {
	words, others := strings.Split(a, " "), strings.Split(b, " ")
	for i := range min(len(words), len(others)) {
		if words[i] != others[i] {
			words[i] = "…"
		}
	}
	return strings.Join(words, " ")
}
