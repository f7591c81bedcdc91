package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"

	"gpurun/internal/job"
)

func parsed(args []string) (*call, error) {
	c := &call{flags: allFlags(), spec: job.NewSpec()}
	return c, c.parse(args)
}

var splits = map[string]string{
	"true -n 2 --status":             "| true -n 2 --status",
	"-n2 true":                       "num=2 | true",
	"-n 2 true":                      "num=2 | true",
	"--num=2 true":                   "num=2 | true",
	"-qdn2 true":                     "quiet=true detach=true num=2 | true",
	"-P -1 true":                     "priority=-1 | true",
	"-f [0, 1] true":                 "force=[0, 1] | true",
	"-- -n 2":                        "| -n 2",
	"-q - x":                         "quiet=true | - x",
	"-q true -- x":                   "quiet=true | true -- x",
	"--name=a=b status":              "name=a=b | status",
	"--init 2 true":                  "init=2 | true",
	"--release 1 3":                  "release=[1 3] |",
	"-r 1 --yes 3 -s -- true 4":      "release=[1 3] yes=true status=[] | true 4",
	"--cancel=1 2":                   "cancel=[1 2] |",
	"--history --last 3 --json":      "history=[] last=3 json=true |",
	"-x 0 --exclude 1 -x2 true":      "exclude=0 exclude=1 exclude=2 | true",
	"-num 010 --t=1h help":           "num=010 time=1h | help",
	"--slurm-arg --quiet true":       "slurm-arg=--quiet | true",
	"-s=true":                        "status=[true] |",
	"--each a=1,2 --each b=3 x {a}b": "each=a=1,2 each=b=3 | x {a}b",
}

// heard parses with a table whose flags only note what they are given.
func heard(args []string) (string, error) {
	var got []string
	var spies group
	for f := range allFlags().each {
		spy := *f
		spy.do = nil
		if f.set != nil {
			spy.set = func(_ *call, text string) error { got = append(got, f.long+"="+text); return nil }
		}
		spies.flags = append(spies.flags, spy)
	}
	l, err := table{spies}.split(args)
	if err != nil {
		return "", err
	}
	c := new(call)
	if err := c.readOptions(l); err != nil {
		return "", err
	}
	for i, f := range c.given {
		if f.takesWords() {
			got = slices.Insert(got, i, fmt.Sprint(f.long, "=", l.words[f.long]))
		}
	}
	return strings.Join(slices.Concat(got, []string{"|"}, l.command), " "), nil
}

func TestSplit(t *testing.T) {
	for typed, want := range splits {
		if got, err := heard(strings.Fields(typed)); err != nil || got != want {
			t.Errorf("%s: got %q (%v), want %q", typed, got, err, want)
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

func BenchmarkParse(b *testing.B) {
	for _, typed := range []string{"true", "-q -n 2 --name x true", "--status"} {
		b.Run(typed, func(b *testing.B) {
			for b.Loop() {
				_, _ = parsed(strings.Fields(typed))
			}
		})
	}
}
