package sweep

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"gpurun/internal/text/value"
)

// maxFileBytes is the size of the largest file that Read takes.
const maxFileBytes = 32 << 20

// Read makes a run of each command in a file, which errors call name. It skips
// blank lines and # comments, and joins a line that ends in \ to the next.
func Read(r io.Reader, name string) (*Plan, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB; split it into several sweeps", name, maxFileBytes>>20)
	}
	text, err := value.FileText(data)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	plan := &Plan{}
	var command strings.Builder
	var quote byte
	number := 0
	// The blank line that is added ends a command that the file leaves open.
	for line := range strings.SplitSeq(text+"\n", "\n") {
		number++
		if quote == 0 && strings.HasPrefix(strings.TrimLeftFunc(line, blank), "#") {
			continue
		}
		if !utf8.ValidString(line) {
			return nil, fmt.Errorf("%s, line %d: the text is not UTF-8; save the file as UTF-8", name, number)
		}
		var continued bool
		line, quote, continued = cutContinuation(strings.TrimRightFunc(line, blank), quote)
		command.WriteString(line)
		if command.Len() > maxArgBytes {
			return nil, fmt.Errorf("%s, line %d: the command is over Linux's limit of 128 KiB; put it in a script",
				name, number)
		}
		if continued {
			continue
		}
		if whole := strings.TrimFunc(command.String(), blank); whole != "" {
			plan.Lines = append(plan.Lines, whole)
		}
		if len(plan.Lines) > maxRuns {
			return nil, fmt.Errorf("%s has over %d commands, which is the limit; split it into several sweeps", name, maxRuns)
		}
		command.Reset()
		quote = 0
	}
	if len(plan.Lines) == 0 {
		return nil, fmt.Errorf("%s has no commands; write one shell command on each line", name)
	}
	return plan, nil
}

// blank includes the byte-order marks that cat leaves in the middle of a file,
// and the zero-width space of pasted text.
func blank(r rune) bool {
	return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b'
}

// cutContinuation removes the \ that continues line, if there is one. It
// follows quotes from line to line, since a \ that ends a comment continues
// nothing, and a # in quotes starts no comment.
func cutContinuation(line string, quote byte) (rest string, open byte, continued bool) {
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\' && i == len(line)-1:
			return line[:i], quote, true
		case c == '\\' && quote != '\'':
			i++
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '"' || c == '\'':
			quote = c
		case c == '#' && i > 0 && (line[i-1] == ' ' || line[i-1] == '\t'):
			return line, 0, false
		}
	}
	return line, quote, false
}
