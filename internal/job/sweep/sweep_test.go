package sweep

import (
	"encoding/json"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func each(t *testing.T, specs ...string) *Plan {
	t.Helper()
	plan, err := Each(specs)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestEach(t *testing.T) {
	for specs, want := range map[string]string{
		"lr=1e-3,1e-4|seed=0..1":    "lr=1e-3 seed=0|lr=1e-3 seed=1|lr=1e-4 seed=0|lr=1e-4 seed=1",
		"x=1..-1, a":                "x=1|x=0|x=-1|x=a",
		"x=08..10,0..10..4":         "x=08|x=09|x=10|x=0|x=4|x=8",
		`x=[1,2],a\,b,k=v`:          "x=[1,2]|x=a,b|x=k=v",
		"x=../a,v1..2,:(,b":         "x=../a|x=v1..2|x=:(|x=b",
		`x="a b","c",'d',"e\,f"`:    `x="a b"|x="c"|x='d'|x="e,f"`,
		`x=5",6",it's,dogs'`:        `x=5"|x=6"|x=it's|x=dogs'`,
		`x='80s,the '90s,["a","b"]`: `x='80s|x=the '90s|x=["a","b"]`,
	} {
		plan := each(t, strings.Split(specs, "|")...)
		var labels []string
		for run := range plan.Len() {
			labels = append(labels, plan.Label(run+1))
		}
		if got := strings.Join(labels, "|"); got != want {
			t.Errorf("%s: got %s", specs, got)
		}
	}
}

func TestEachRefuses(t *testing.T) {
	for specs, want := range map[string]string{
		"lr": "NAME=VALUES", "=1": "the name", "a b=1": "the name", "x=": "empty", "x=1,,2": "empty", "x=\xff": "UTF-8",
		"x=0.1..0.5": "whole numbers", "x={1..3}": "whole numbers", "x=0..9..0": "whole numbers", "x=1|x=2": "twice",
		"x=0..100000": "100001 values", "x=0..99999999999999999999": "whole numbers", "x=1..1000|y=0..100": "101000 runs",
		`p="a cat, asleep","a dog"`: `'p=a cat\, asleep'`, `p=b, 'a,b,c'`: `'p=a\,b\,c'`,
		`p=say "a, b" twice`: `'p=say "a\, b" twice'`, `p=",",a`: `'p=\,'`,
	} {
		if _, err := Each(strings.Split(specs, "|")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v; want %q", specs, err, want)
		}
	}
}

func TestLargestRangeIsStoredCompactly(t *testing.T) {
	data, _ := json.Marshal(each(t, "x=1..100000"))
	var plan Plan
	if err := json.Unmarshal(data, &plan); err != nil || len(data) > 100 || plan.Label(maxRuns) != "x=100000" {
		t.Errorf("%s: %v", data, err)
	}
}

func TestArgs(t *testing.T) {
	plan := each(t, "a={b} c", "b=2", "c=3")
	template := []string{"x", "{a}{b}", "{{b}}", "${c}", "{other}"}
	if got := plan.Args(1, template, false); !slices.Equal(got, []string{"x", "{b} c2", "{2}", "${c}", "{other}"}) {
		t.Errorf("got %q", got)
	}
	if got := plan.Args(1, []string{"sh", "-c", "x --b {b}", "{a}"}, true); !slices.Equal(got, []string{"sh", "-c",
		"x --b 2", "{b} c"}) {
		t.Errorf("got %q", got)
	}
	if got := plan.Unused(template); !slices.Equal(got, []string{"c"}) {
		t.Errorf("unused: %q", got)
	}
}

func runScript(t *testing.T, shell, script, text string) (string, error) {
	plan := Plan{Axes: []Axis{{Name: "x", Items: []Item{{Text: text}}}}}
	command := exec.Command(shell, plan.Args(1, []string{"sh", "-c", script}, true)[1:]...)
	command.Dir = t.TempDir()
	out, err := command.CombinedOutput()
	return strings.TrimSuffix(string(out), "\n"), err
}

func TestValuesStayTextInAShell(t *testing.T) {
	scripts := []string{
		`printf %s [{x}]`, `printf %s "[{x}]"`, `printf %s '[{x}]'`, `printf %s "$(printf %s '[{x}]')"`,
		`printf %s "$(printf %s [{x}])"`, "a=`printf %s \"[{x}]\"`; printf %s \"$a\"",
		"a=`printf %s '[{x}]'`; printf %s \"$a\"",
		`printf %s "[${unset:-{x}}]"`, "# it's {x}\nprintf %s \\[{x}]", "cat <<E\n[{x}]\nE", "cat <<'E'\n[{x}]\nE",
		`a=[; printf %s $a{x}]`, `printf [; printf %s {x}>out; cat out; printf ]`,
	}
	for _, shell := range []string{"sh", "bash"} {
		if _, err := exec.LookPath(shell); err != nil {
			t.Skip("no", shell)
		}
		for _, script := range scripts {
			for _, text := range []string{"2", "a  b", "'; echo no; '\" $(echo no) `echo no` * {x} \\", "a\necho no"} {
				if got, err := runScript(t, shell, script, text); err != nil || got != "["+text+"]" {
					t.Errorf("%s -c %q with %q: got %q, %v", shell, script, text, got, err)
				}
			}
		}
	}
}

func TestValuesThatAShellCannotTakeAsText(t *testing.T) {
	for _, c := range []struct{ script, text, want string }{
		{"echo $(({x} + 1))", "41", "42"},
		{`echo \{x}`, "a b", "{x}"},
		{"echo $(({x} + 1))", "a[1]", "gpurun: {x} is used in arithmetic"},
		{"cat <<'E'\n{x}\nE", "a\nE\necho no", "gpurun: the value of {x} would end"},
	} {
		got, err := runScript(t, "sh", c.script, c.text)
		if !strings.HasPrefix(got, c.want) || (err != nil) != strings.HasPrefix(c.want, "gpurun") {
			t.Errorf("%q with %q: got %q, %v", c.script, c.text, got, err)
		}
	}
}

func TestValuesStayTextInWhatOnlyBashHas(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("no bash")
	}
	for _, script := range []string{
		`printf %s $'[{x}]'`, `printf %s $"[{x}]"`, `cat <<<[{x}]`, `cat <(printf %s [{x}])`, `a=({x}); printf %s "[${a[0]}]"`,
		`a={{x}}; b=({{x}}); [[ $a == "$b" ]] && printf %s [{x}]`, `declare -A m; m[{x}]=[{x}]; printf %s "${m[{x}]}"`,
		`[[ $(printf %s {x} | wc -c) -gt 0 ]] && printf %s [{x}]`, `printf %s [{x}] &>out; cat out`,
	} {
		for _, text := range []string{"2", "a..c", "a,b", "~", "a  b", "'; echo no; '\" $(echo no) * \\n"} {
			if got, err := runScript(t, "bash", script, text); err != nil || got != "["+text+"]" {
				t.Errorf("%q with %q: got %q, %v", script, text, got, err)
			}
		}
	}
	for _, script := range []string{
		`[[ {x} -eq 1 ]] && echo b`, `[[ 2 -gt "{x}" ]] && echo b`, `a=(a b); echo "${a[{x}]}"`, `a[{x}]=b; echo ${a[1]}`,
		`a=abc; echo ${a:{x}:{x}}`, `let "a={x}" && echo b`, `(("{x}")) && echo b`,
	} {
		if got, err := runScript(t, "bash", script, "1"); err != nil || got != "b" {
			t.Errorf("%q with 1: got %q, %v", script, got, err)
		}
		if got, err := runScript(t, "bash", script, "a[$(echo no >&2)]"); err == nil ||
			!strings.HasPrefix(got, "gpurun: {x} is used in arithmetic") {
			t.Errorf("%q with a command: got %q, %v", script, got, err)
		}
	}
}

func TestLinesKeepTheShellThatTheyWereStoredWith(t *testing.T) {
	for stored, want := range map[string]string{`{"lines":["a"]}`: "sh", `{"lines":["a"],"shell":"/bin/bash"}`: "/bin/bash"} {
		var plan Plan
		if err := json.Unmarshal([]byte(stored), &plan); err != nil ||
			!slices.Equal(plan.Args(1, nil, false), []string{want, "-c", "a"}) {
			t.Errorf("%s: got %q, %v", stored, plan.Args(1, nil, false), err)
		}
		if again, _ := json.Marshal(plan); string(again) != stored {
			t.Errorf("%s is stored as %s", stored, again)
		}
	}
}

func TestCheckSize(t *testing.T) {
	word, prose := strings.Repeat("a", 100_000), strings.Repeat("a ", 50_000)
	for i, c := range []struct {
		values   string
		template []string
		want     string
	}{
		{word, []string{"echo", "{x}", "{x}"}, ""},
		{"b," + word, []string{"echo", strings.Repeat("{x}", 4000)}, "128 KiB"},
		{word, slices.Repeat([]string{"{x}"}, 4000), "6 MiB"},
		{word, []string{"sh", "-c", "echo {x} {x}"}, "128 KiB"},
		{prose, []string{"sh", "-c", "a {x}; b {x}"}, ""},
		{prose, []string{"python", "-c", strings.Repeat("{x}", 4000)}, "6 MiB"},
		{"1..10", []string{strings.Repeat("a", maxArgBytes-2) + "{x}"}, ""},
		{"1..100", []string{strings.Repeat("a", maxArgBytes-2) + "{x}"}, "128 KiB"},
	} {
		err := each(t, "x="+c.values).CheckSize(c.template)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d: got %v; want %q", i, err, c.want)
		}
	}
}

func TestRead(t *testing.T) {
	for text, want := range map[string][]string{
		"\ufeff# caf\xe9\r\n\r\n a \r\n\ufeffb": {"a", "b"},
		"\xff\xfea\x00\r\x00\n\x00b\x00":        {"a", "b"},
		"a \\\r\n# --old \\\n-b \\ \n-c\nd":     {"a -b -c", "d"},
		"# a \\\nb # c \\\nd \\\\\ne \\":        {"b # c \\", `d \\`, "e"},
		"a \" #b \\\n#c\"\nd \\\n\ne":           {`a " #b #c"`, "d", "e"},
	} {
		plan, err := Read(strings.NewReader(text), "runs")
		if err != nil || !slices.Equal(plan.Lines, want) {
			t.Fatalf("%q: got %+v, %v", text, plan, err)
		}
		if got := plan.Args(plan.Len(), nil, false); !slices.Equal(got, []string{"sh", "-c", want[len(want)-1]}) ||
			plan.Label(1) != "" {
			t.Errorf("%q: the last run is %q", text, got)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	for want, text := range map[string]string{
		"runs has no commands": "# a\n\n", "runs, line 2: the text is not UTF-8": "a\ncaf\xe9",
		"not plain text":       "PK\x03\x04\x00",
		"over 100000 commands": strings.Repeat("a\n", maxRuns+1), "128 KiB": strings.Repeat("a", maxArgBytes+1),
		"32 MiB": strings.Repeat("\n", maxFileBytes+1),
	} {
		if _, err := Read(strings.NewReader(text), "runs"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

func FuzzPlan(f *testing.F) {
	f.Add("x=0..9..2,[a,b]", `echo "{x}" '{x}' $(({x}))`)
	f.Add("a \\\nb\n# c", "cat <<E\n{x}\nE")
	f.Fuzz(func(t *testing.T, text, script string) {
		grid, _ := Each([]string{text})
		lines, _ := Read(strings.NewReader(text), "runs")
		for _, plan := range []*Plan{grid, lines} {
			if plan == nil {
				continue
			}
			plan.Warnings()
			var again Plan
			data, _ := json.Marshal(plan)
			if err := json.Unmarshal(data, &again); err != nil || !reflect.DeepEqual(plan, &again) {
				t.Errorf("%+v comes back as %+v, %v", plan, again, err)
			}
			if runs := plan.Len(); runs < 1 || runs > maxRuns || len(plan.Args(runs, []string{"sh", "-c", script}, true)) != 3 {
				t.Errorf("%d runs", runs)
			}
		}
	})
}
