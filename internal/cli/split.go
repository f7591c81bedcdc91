package cli

import (
	"fmt"
	"slices"
	"strings"
)

// A line is a command line, cut where gpurun's arguments end and the task's begin.
type line struct {
	options []string            // for urfave/cli
	named   map[string]*flag    // the flags among them, by the names that were typed
	words   map[string][]string // by action
	command []string
}

func (t table) each(yield func(*flag) bool) {
	for _, group := range t {
		for i := range group.flags {
			if !yield(&group.flags[i]) {
				return
			}
		}
	}
}

func (t table) find(name string) *flag {
	for f := range t.each {
		if f.long == name || f.short == name && name != "" {
			return f
		}
	}
	return nil
}

func (f *flag) takesValue() bool { return f.set != nil && f.value != "" }

// takesWords reports whether the words after it are the action's, not a command.
func (f *flag) takesWords() bool { return f.set == nil }

// takesList reports whether its value is of a kind that may be several words.
func (f *flag) takesList() bool {
	return slices.Contains([]string{"JOBS", "[JOBS]", "GPUS", "[GPUS]"}, f.value)
}

// split finds the command's first word, and passes the options before it on as
// they were typed. urfave/cli alone would refuse -n2, and take the 3 of
// `--release 1 3` for a command.
func (t table) split(args []string) (*line, error) {
	l := &line{named: map[string]*flag{}, words: map[string][]string{}}
	var listening *flag
	for ; len(args) > 0; args = args[1:] {
		switch isFlag := len(args[0]) > 1 && args[0][0] == '-'; {
		case args[0] == "--":
			l.command = args[1:]
			return l, nil
		case !isFlag && listening == nil:
			l.command = args
			return l, nil
		case !isFlag:
			l.words[listening.long] = append(l.words[listening.long], args[0])
			continue
		}
		args = t.unbundle(args)
		typed, text, attached := strings.Cut(args[0], "=")
		f := t.find(flagName(typed))
		switch {
		case f == nil:
			return nil, t.unknown(typed)
		case attached && f.value == "" && f.long != "snapshot": // which may overrule a setting
			return nil, fmt.Errorf("--%s takes no value; leave out %q", f.long, "="+text)
		case f.takesWords():
			listening, l.options = f, append(l.options, typed)
			if attached {
				l.words[f.long] = append(l.words[f.long], text)
			}
		case attached || !f.takesValue():
			l.options = append(l.options, args[0])
		case f.value[0] == '[' && !t.startsWithValue(args[1:]):
			l.options = append(l.options, typed+"=")
		default:
			count := t.valueWords(f, args[1:])
			if count == 0 {
				return nil, f.lacksValue()
			}
			l.options, args = append(l.options, typed, strings.Join(args[1:1+count], " ")), args[count:]
		}
		l.named[flagName(typed)] = f
	}
	return l, nil
}

func flagName(typed string) string { return strings.TrimPrefix(typed[1:], "-") }

// unbundle makes a leading -n2 into -n=2, and -qd into -q -d.
func (t table) unbundle(args []string) []string {
	typed, _, _ := strings.Cut(args[0], "=")
	first, rest, name := args[0][:2], args[0][2:], flagName(typed)
	// A long word is likelier a mistyped --name than a bundle.
	switch f := t.find(first[1:]); {
	case f == nil || t.find(name) != nil || len(name) >= 4 && t.nearest(name) != nil:
		return args
	case f.value != "":
		return append([]string{first + "=" + rest}, args[1:]...)
	}
	return append([]string{first, "-" + rest}, args[1:]...)
}

// startsWithValue reports whether a value that may be left out is there.
func (t table) startsWithValue(args []string) bool {
	return len(args) > 0 && !strings.HasPrefix(args[0], "--") &&
		(!strings.HasPrefix(args[0], "-") || t.find(args[0][1:]) == nil)
}

// valueWords counts the words at the start of args that are the flag's value.
func (t table) valueWords(f *flag, args []string) int {
	if len(args) == 0 || args[0] == "--" ||
		strings.HasPrefix(args[0], "--") && t.find(args[0][2:]) != nil && f.long != "slurm-arg" {
		return 0
	}
	count := 1
	// The shell has split [0, 1].
	for f.value == "GPUS" && strings.HasPrefix(args[0], "[") && strings.HasSuffix(args[count-1], ",") && count < len(args) {
		count++
	}
	return count
}

func (f *flag) lacksValue() error {
	return fmt.Errorf("--%s needs a value; write --%[1]s %s", f.long, f.value)
}
