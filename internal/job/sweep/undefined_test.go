package sweep

import (
	"strings"
	"testing"
)

func TestUndefined(t *testing.T) {
	plan := each(t, "lr=1,2", "batch_size=8")
	// Arguments are separated by @@.
	for command, want := range map[string]string{
		"x@@{lr}@@{seed}@@--out=a/{seed}.pt":                     "add --each seed=VALUES",
		"x@@{batch-size}":                                        "did you mean {batch_size}?",
		"x@@{LR}":                                                "did you mean {lr}?",
		"x@@{rl}":                                                "did you mean {lr}?",
		`x@@{"seed": {seed}}`:                                    "seed=VALUES",
		"python@@-c@@train({seed})":                              "seed=VALUES",
		`bash@@-c@@x "{seed}" | awk '{print}'`:                   "seed=VALUES",
		"bash@@-c@@SEED={seed} x":                                "seed=VALUES",
		"bash@@-c@@x > {seed}.log":                               "seed=VALUES",
		"x@@${seed}@@{}@@{a,b}@@{a..c}@@{0}@@{{x}}@@%{url}":      "",
		`x@@{"a": 1}@@HEAD^{tree}@@\emph{x}`:                     "",
		"awk@@{print}":                                           "",
		`python@@-c@@print(f"{loss}", {lr})`:                     "",
		`python@@-c@@print("{loss}".format(loss=1))`:             "",
		`bash@@-c@@x $(jq '{name}' f) ${a}; { b; }; c {fd}>f`:    "",
		`bash@@-c@@python -c "print(f'{loss}')"`:                 "",
		"bash@@-c@@python - <<E\nprint(f'{loss}')\nE":            "",
		`bash@@-c@@find . -exec rm {} +; ls | xargs -I{f} x {f}`: "",
	} {
		got := plan.Undefined(strings.Split(command, "@@"), "run-{lr}")
		if want == "" && len(got) > 0 || want != "" && (len(got) != 1 || !strings.HasSuffix(got[0], want)) {
			t.Errorf("%s: got %q", command, got)
		}
	}
}
