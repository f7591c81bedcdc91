package private

import (
	"cmp"
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync"

	"gpurun/internal/data/history"
	"gpurun/internal/text/display"
	"gpurun/internal/user/logfile"
)

const (
	lastLineWindowBytes = 64 << 10
	maxLineBytes        = 1 << 10

	// An error that is followed by more unindented lines than this did not end the task.
	reach = 60
)

// lastLine is the last thing that the task itself printed, or "". It has no
// colours, but is not yet safe for a terminal.
func lastLine(text string) string {
	for line := range linesBackward(text) {
		return keep(line)
	}
	return ""
}

// Output is what a log says of its job: the cause if it has failed, or else the last line.
func (s *Store) Output(id, run int64, failed bool) (output history.Output) {
	text, gap := logfile.Latest(s.LogPath(id, run), 0, lastLineWindowBytes)
	if failed {
		output = ending(text)
	} else {
		output.Line = lastLine(text)
	}
	if worthTelling(gap) {
		output.CutBytes, output.CutNote = gap.Bytes, gap.String()
	}
	return output
}

// Class is the class of the error with which the log ends, past the position from, or "".
func (s *Store) Class(id, run, from int64) string {
	text, _ := logfile.Latest(s.LogPath(id, run), from, lastLineWindowBytes)
	return ending(text).Class
}

func keep(line string) string {
	return strings.Clone(display.Clip(strings.TrimSpace(line), maxLineBytes))
}

// pattern is compiled at its first use, since every job pays for initialisation.
func pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

var (
	escape    = pattern(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\)|[ -/]*[0-~])|\x08+`)
	rank      = pattern(`^( *\d+: )?(\[(rank|default)\d+\]: ?)*`) // srun's label, then PyTorch's
	bystander = pattern(`^( *\d+: )?(gpurun: |srun: error: \S+ tasks? \S+ Exited with|slurmstepd\S* error: \*\*\* .* CANCELLED AT [^ ]+ \*\*\*)`)
	exception = pattern(`^[\w.]*(Error|Exception|Interrupt)(:|$)`)
	complaint = pattern(`(?i)\b(error|fatal|panic):|: (command )?not found$|No such file or directory|Segmentation fault`)
)

// linesBackward yields the task's lines from the last on. Each state of a progress bar is one.
func linesBackward(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for text != "" {
			end := strings.LastIndexAny(text, "\r\n")
			line := text[end+1:]
			text = text[:max(end, 0)]
			if strings.ContainsAny(line, "\x1b\b") {
				line = escape().ReplaceAllString(line, "")
			}
			if strings.TrimSpace(line) != "" && !bystander().MatchString(line) && !yield(line) {
				return
			}
		}
	}
}

func hasAny(line string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(line, phrase) })
}

// echoes reports whether an exception only tells of another process's failure.
func echoes(line string) bool {
	return hasAny(line, "ChildFailedError", "CalledProcessError", "ProcessRaisedException", "ProcessExitedException",
		"SignalException",
		"Connection closed by peer", "Connection reset by peer", "remote process exited", "ncclRemoteError")
}

// ending picks the last exception that is no echo, or else the last complaint, or else the last line.
func ending(text string) history.Output {
	var last, complained, signalled, echo, raised string
	left, aboveTraceback := reach, false
	for line := range linesBackward(text) {
		last = cmp.Or(last, line)
		line = rank().ReplaceAllString(line, "")
		if strings.TrimSpace(line) == "" {
			continue
		}
		if signal, found := strings.CutPrefix(line, "  traceback : Signal "); found { // in torchrun's banner, the first to fail is last
			signal, _, _ = strings.Cut(signal, " received by")
			signalled = cmp.Or(signalled, "a rank was killed by signal "+signal)
		}
		line = strings.TrimPrefix(line, "  what():  ") // a C++ exception that nobody caught
		if line == "" || line[0] == ' ' || line[0] == '\t' {
			continue
		}
		// Past the exception, only those that it was raised from matter.
		left--
		if left < 0 || aboveTraceback && !hasAny(line, "the above exception", "The above exception") {
			break
		}
		aboveTraceback = raised != "" && strings.Contains(line, "Traceback (most recent call last)")
		isException := exception().MatchString(line)
		// A framework that cannot start CUDA may only warn, and go on to fail for another cause.
		decisive := isException || raised == "" && complained == ""
		switch {
		case outOfGPUMemory(line):
			return history.Output{Line: keep(line), Error: true, Class: history.OutOfGPUMemory}
		case cardFails(line), decisive && cudaCannotStart(line):
			return history.Output{Line: keep(line), Error: true, Class: history.GPUError}
		case !isException:
			if complained == "" && complaint().MatchString(line) {
				complained = line
			}
		case echoes(line):
			echo, left = line, reach
		case raised == "":
			raised, left = line, 5 // its traceback is indented
		}
	}
	if line := cmp.Or(raised, complained, signalled, echo); line != "" {
		return history.Output{Line: keep(line), Error: true, Class: classOf(line)}
	}
	return history.Output{Line: keep(last)}
}
