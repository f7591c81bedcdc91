package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"

	"gpurun/internal/backend/local"
)

func parsed(args []string) (*call, error) {
	c := &call{flags: allFlags(), spec: local.NewSpec()}
	return c, c.parse(args)
}

var splits = map[string]string{
	"true -n 2 --status":             "| true -n 2 --status",
	"-n2 true":                       "num=2 | true",
	"-n 2 true":                      "num=2 | true",
	"--num=2 true":                   "num=2 | true",
	"-qdn2 true":                     "quiet= detach= num=2 | true",
	"-P -1 true":                     "priority=-1 | true",
	"-f [0, 1] true":                 "force=[0, 1] | true",
	"-- -n 2":                        "| -n 2",
	"-q - x":                         "quiet= | - x",
	"-q true -- x":                   "quiet= | true -- x",
	"--name=a=b status":              "name=a=b | status",
	"--init 2 true":                  "init=2 | true",
	"--release 1 3":                  "release=[1 3] |",
	"-r 1 --yes 3 -s -- true 4":      "release=[1 3] yes= status=[] | true 4",
	"--cancel=1 2":                   "cancel=[1 2] |",
	"--history --last 3 --json":      "history=[] last=3 json= |",
	"--each a=1,2 --each b=3 x {a}b": "each=a=1,2 each=b=3 | x {a}b",
}

func TestSplit(t *testing.T) {
	for typed, want := range splits {
		l, err := allFlags().split(strings.Fields(typed))
		if err != nil {
			t.Errorf("%s: %v", typed, err)
			continue
		}
		var got []string
		for _, u := range l.uses {
			if u.flag.takesWords() {
				u.text = fmt.Sprint(l.words[u.flag.long])
			}
			got = append(got, u.flag.long+"="+u.text)
		}
		if got := strings.Join(slices.Concat(got, []string{"|"}, l.command), " "); got != want {
			t.Errorf("%s: got %q, want %q", typed, got, want)
		}
		if _, err := parsed(strings.Fields(typed)); err != nil {
			t.Errorf("%s: %v", typed, err)
		}
	}
}

var refusals = map[string]string{
	"-n":                    "--num needs a value",
	"--name --quiet true":   "--name needs a value",
	"-n two true":           `"two" is not a number of GPUs`,
	"-n 2":                  "there is no command",
	"--stauts":              "did you mean --status?",
	"--gpus 2 true":         "did you mean --num?",
	"-Z true":               "unknown option -Z",
	"--quiet=no true":       "--quiet takes no value",
	"-t 5 true":             "--time: ",
	"--cancel":              "--cancel needs a value",
	"--cancel 1 --status":   "does not go with",
	"--history -- true":     "does not go with a command",
	"--status python x.py":  "needs -- before it",
	"--follow true":         "--follow goes only with --logs",
	"--status -n 2":         "--num does not go with --status",
	"--name \x1b[2J\n --zz": "unknown option --zz",
}

func TestParseRefuses(t *testing.T) {
	for typed, want := range refusals {
		if _, err := parsed(strings.Split(typed, " ")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", typed, err, want)
		}
	}
}

func TestFlagsHaveDistinctNames(t *testing.T) {
	flags := allFlags()
	for f := range flags.each {
		if flags.find(f.long) != f || f.short != "" && flags.find(f.short) != f {
			t.Errorf("a name of --%s is taken already", f.long)
		}
	}
}

// FuzzParse takes arguments joined by NUL, which none can hold.
func FuzzParse(f *testing.F) {
	for _, lines := range []map[string]string{splits, refusals} {
		for typed := range lines {
			f.Add(strings.ReplaceAll(typed, " ", "\x00"))
		}
	}
	for flag := range allFlags().each {
		f.Add("--" + flag.long + "\x001\x1b\n2\x00true")
	}
	f.Fuzz(func(t *testing.T, joined string) {
		args := strings.Split(joined, "\x00")
		c, err := parsed(slices.Clone(args))
		if err != nil {
			if strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Fatalf("the refusal is not one line of text: %q", err)
			}
			return
		}
		if command := c.spec.Args; !slices.Equal(command, args[len(args)-len(command):]) {
			t.Fatalf("the command %q is not the end of %q", command, args)
		}
		if !c.runs() && len(c.actions) == 0 {
			t.Fatalf("%q is accepted, and does nothing", args)
		}
	})
}
