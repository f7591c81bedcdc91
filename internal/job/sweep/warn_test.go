package sweep

import (
	"slices"
	"strings"
	"testing"
)

func checkWarning(t *testing.T, input string, got []string, want string) {
	t.Helper()
	if want == "" && len(got) > 0 || want != "" && (len(got) != 1 || !strings.Contains(got[0], want)) {
		t.Errorf("%q: got %q; want %q", input, got, want)
	}
}

func TestValuesThatWereMeantAsSeveral(t *testing.T) {
	for spec, want := range map[string]string{
		"s=1\n2\n3": "s=1,2,3", "s=1 2 3": "s=1,2,3", "lr=1e-3 0.1": "lr=1e-3,0.1", "c=a.yaml\nb.yaml": "c=a.yaml,b.yaml",
		"s=1-5": "s=1..5", "s=0-99,123": "s=0..99",
		"d=2024-01-05": "", "d=2024-01": "", "d=01-05": "", "d=2023-2024": "", "lr=1e-5": "", "x=-5": "", "v=3-1": "",
		"s=1..5":  "",
		"p=a cat": "", "p=2 cats": "", "p=a cat\nasleep": "", "shard=0-9,10-19": "", "size=3 32 32,3 64 64": "", "m=gpt-2": "",
		"m=base,1-5": "",
	} {
		checkWarning(t, spec, each(t, spec).Warnings(), want)
	}
}

func TestHabitsOfShellScripts(t *testing.T) {
	const bareWait, prepares = "ends in a bare wait", "only prepares"
	for line, want := range map[string]string{
		"a & b & wait": bareWait, "for i in 1 2; do a & done; wait # b": bareWait,
		"a &": "", "a & wait $!": "", "a & wait; b": "", "a && b; wait": "", "a & echo wait": "",

		"cd x": prepares, "export A=1": prepares, "source venv/bin/activate": prepares, ". ./env.sh": prepares,
		"A=1 B='c d'":        prepares,
		"cd x && export A=1": prepares, "conda activate x": prepares, "set -e": prepares, "wait": prepares,
		"cd\tx # a && b": prepares,
		"cd x && a":      "", "cd x; a": "", "A=1 a": "", "a && cd x": "", "conda run a": "", "cdx": "",
	} {
		checkWarning(t, line, (&Plan{Lines: []string{line}}).Warnings(), want)
		if want == prepares {
			want = ""
		}
		checkWarning(t, line, ScriptWarnings(line), want)
	}
}

func TestWarningsNameOnlyTheFirstLineAndHideItsSecrets(t *testing.T) {
	plan := Plan{Lines: append([]string{"a"}, slices.Repeat([]string{"export HF_TOKEN=hunter2hunter2 B=\x1b[2J"}, 1000)...)}
	got := plan.Warnings()
	if len(got) != 1 || !strings.HasPrefix(got[0], "run 2 (export") || strings.Contains(got[0], "hunter2") ||
		strings.Contains(got[0], "\x1b") {
		t.Errorf("got %q", got)
	}
}

func BenchmarkWarnings(b *testing.B) {
	for name, start := range map[string]string{"plain": "", "cd": "cd work && ", "assignment": "SEED=1 "} {
		plan := Plan{Lines: slices.Repeat([]string{start + "python train.py --lr 1e-3 --seed 1 >log 2>&1"}, maxRuns)}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				plan.Warnings()
			}
		})
	}
}
