package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xrash/smetrics"

	"gpurun/internal/view/display"
)

// A use is one flag as it stood on the command line.
type use struct {
	flag *flag
	text string
}

// A line is a command line, taken apart.
type line struct {
	uses    []use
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

// split finds where gpurun's arguments end and the task's begin. urfave/cli
// alone would refuse -n2, and take the 3 of `--release 1 3` for a command.
func (t table) split(args []string) (*line, error) {
	l := &line{words: map[string][]string{}}
	var listening *flag
	for len(args) > 0 {
		arg := args[0]
		switch isFlag := len(arg) > 1 && arg[0] == '-'; {
		case arg == "--":
			l.command = args[1:]
			return l, nil
		case !isFlag && listening == nil:
			l.command = args
			return l, nil
		case !isFlag:
			l.words[listening.long], args = append(l.words[listening.long], arg), args[1:]
			continue
		}
		f, text, attached, rest, err := t.firstFlag(arg)
		if err != nil {
			return nil, err
		}
		if args = args[1:]; rest != "" {
			args = append([]string{"-" + rest}, args...)
		}
		switch {
		case f.takesValue() && !attached:
			if text, args, err = t.takeValue(f, args); err != nil {
				return nil, err
			}
		case attached && f.value == "":
			return nil, fmt.Errorf("--%s takes no value; leave out %q", f.long, "="+text)
		case attached && f.takesWords():
			l.words[f.long] = append(l.words[f.long], text)
		}
		if l.uses = append(l.uses, use{f, text}); f.takesWords() {
			listening = f
		}
	}
	return l, nil
}

// firstFlag reads --name, --name=text, -n, -ntext, -n=text or the first of -abc.
func (t table) firstFlag(arg string) (f *flag, text string, attached bool, rest string, err error) {
	name, text, attached := strings.Cut(strings.TrimPrefix(arg[1:], "-"), "=")
	if f = t.find(name); f != nil {
		return f, text, attached, "", nil
	}
	// A long word is likelier a mistyped --name than a bundle.
	if f = t.find(arg[1:2]); f != nil && arg[1] != '-' && (len(name) < 4 || t.nearest(name) == nil) {
		if f.value != "" {
			return f, arg[2:], true, "", nil
		}
		return f, "", false, arg[2:], nil
	}
	typed, _, _ := strings.Cut(arg, "=")
	if near := t.nearest(name); near != nil {
		return nil, "", false, "", fmt.Errorf("unknown option %s; did you mean --%s?", display.Text(typed), near.long)
	}
	return nil, "", false, "", fmt.Errorf("unknown option %s; see gpurun --help (the task's own options go after its name)", display.Text(typed))
}

func (t table) takeValue(f *flag, args []string) (text string, rest []string, err error) {
	if len(args) == 0 || args[0] == "--" || strings.HasPrefix(args[0], "--") && t.find(args[0][2:]) != nil && f.long != "slurm-arg" {
		return "", nil, fmt.Errorf("--%s needs a value; write --%[1]s %s", f.long, f.value)
	}
	text, rest = args[0], args[1:]
	// The shell has split [0, 1].
	for f.value == "GPUS" && strings.HasPrefix(text, "[") && strings.HasSuffix(text, ",") && len(rest) > 0 {
		text, rest = text+" "+rest[0], rest[1:]
	}
	return text, rest, nil
}

// nearest finds the flag that a name was most likely meant to be.
func (t table) nearest(name string) *flag {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	if long := usualName(name); long != "" {
		return t.find(long)
	}
	var best *flag
	least := min(len(name)/3, 2) + 1
	for f := range t.each {
		distance := smetrics.WagnerFischer(name, f.long, 1, 1, 1)
		if slices.Equal(slices.Sorted(slices.Values([]byte(name))), slices.Sorted(slices.Values([]byte(f.long)))) {
			distance = 1 // its letters are in another order
		}
		if len(name) > 2 && (strings.HasPrefix(f.long, name) || len(f.long) > 2 && strings.HasPrefix(name, f.long)) {
			distance = min(distance, 1)
		}
		if distance < least {
			best, least = f, distance
		}
	}
	return best
}

// usualName knows what other tools call our flags.
func usualName(name string) string {
	switch name {
	case "gpus", "gpu", "gres", "count", "ngpus":
		return "num"
	case "g", "devices", "gpu-ids":
		return "force"
	case "undrain", "unreserve", "free":
		return "release"
	case "list", "ls", "queue", "ps":
		return "status"
	case "kill", "stop", "rm":
		return "cancel"
	case "timeout":
		return "time"
	case "background", "bg":
		return "detach"
	case "output":
		return "log"
	}
	return ""
}
