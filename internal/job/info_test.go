package job

import (
	"strings"
	"testing"

	"gpurun/internal/job/sweep"
)

func sweepSpec(t testing.TB, each, name, command string) (*Spec, *sweep.Plan) {
	plan, err := sweep.Each(strings.Fields(each))
	if err != nil {
		t.Fatal(err)
	}
	spec := NewSpec()
	spec.Name, spec.Args, spec.Dir = name, strings.Fields(command), "/home/al1ce/data"
	if err := spec.SetPlan(plan); err != nil {
		t.Fatal(err)
	}
	return spec, plan
}

func TestARunsPublicFace(t *testing.T) {
	const long = "0a1b2c3d4e5f6a7b8c9d0e1f"
	for _, c := range []struct{ each, name, command, want string }{
		{
			"n=512", "", "x --max-tokens {n} --tokenizer gpt2 --key-dim 64",
			"n=512 | n=512 | x --max-tokens 512 --tokenizer gpt2 --key-dim 64",
		},
		{"k=1,2 seed=1", "", "x --api-key {k} --seed {seed}", "k=***#1 seed=1 | k=***#1 seed=1 | x --api-key *** --seed 1"},
		{"k=a", "a-{k}", "x --token {k} data/{k}", "a-*** | k=*** | x --token *** data/***"},
		{"token=ab", "", "x {token}", "token=*** | token=*** | x ***"},
		{"k=" + long, "", "x --key {k}", "k=*** | k=*** | x --key ***"},
		{"k=" + long, "", "x hf_{k}", "k=*** | k=*** | x hf_***"},
		{"f=password v=hunter2", "", "x --{f} {v}", "f=password v=*** | f=password v=*** | x --password ***"},
		{"u=ftp://me:hunter2@h", "{u}", "x {u}", "ftp://me:***@h | u=ftp://me:***@h | x ftp://me:***@h"},
		{"k=first,second", "{k}-or-second", "x --token {k}", "***#1-or-*** | k=***#1 | x --token ***"},
	} {
		spec, plan := sweepSpec(t, c.each, c.name, c.command)
		run, err := DecodeSpec(spec.Run(plan, 1).Encode()) // as its runner gets it
		if err != nil {
			t.Fatal(err)
		}
		info := run.Info()
		got := info.Name + " | " + strings.Join(info.Params, " ") + " | " + strings.Join(info.Command, " ")
		if got != c.want || info.Dir != spec.Dir || info.Name != spec.RunName(plan, 1) {
			t.Errorf("%s: %s in %s\nwant %s", c.command, got, info.Dir, c.want)
		}
	}
}

// Finding a job by its name costs this for each waiting run.
func BenchmarkRunName(b *testing.B) {
	spec, plan := sweepSpec(b, "lr=1..1000 seed=1..100", "",
		"python train.py --config configs/base.yaml --lr {lr} --seed {seed} --output-dir runs/a_1")
	for b.Loop() {
		spec.RunName(plan, 5000)
	}
}
