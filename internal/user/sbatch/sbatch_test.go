package sbatch

import (
	"bufio"
	"strings"
	"testing"

	"gpurun/internal/job"
)

// advise gives the flags and the settings, and after a | what has no equivalent.
func advise(text string, spec *job.Spec) string {
	script := parse(bufio.NewReader(strings.NewReader(text)))
	if script == nil {
		return "no lines"
	}
	advice := script.Translate(Call{Spec: spec, Takes: func(Flag) bool { return true }})
	var words []string
	for _, f := range advice.Flags {
		words = append(words, f.Name+"="+f.Value)
	}
	words = append(words, advice.Settings...)
	for _, unmet := range advice.Unmet {
		unmet, _, _ = strings.Cut(unmet, " (")
		words = append(words, "|", unmet)
	}
	return strings.Join(words, " ")
}

func TestTranslate(t *testing.T) {
	const index = " SLURM_ARRAY_TASK_ID={task}"
	for line, want := range map[string]string{
		"-t 90": "time=1h30m", "-t 1:30": "time=2m", "-t 48:00:00": "time=2d", "-t 1-0": "time=1d", "-t 1-2:3": "time=1d2h3m",
		"-t 0-0:0:1": "time=1m", "-t 0": "", "-t infinite": "", "-t 1h": "| --time=1h", "-t 1:2:3:4": "| --time=1:2:3:4",
		"-t 1 --time 2": "time=2m", "--time-min=5": "| --time-min=5",

		"-a 3": "each=task=3" + index, "-a 01-03,9": "each=task=1..3,9" + index, "-a 5-1": "| --array=5-1",
		"--arr 0-15:4%2": "each=task=0..15..4 max-parallel=2" + index, "-a 1-$N": "| --array=1-$N",

		"--gres=gpu": "", "--gres=none": "num=0", "--gres=gpu:a100:2": "num=2 | the GPU type a100", "-G4": "num=4",
		"--gres=tmp:1G,gpu:3": "num=3 | --gres=tmp:1G", "--gpus-per-node 2": "num=2", "--gpus=a:1,b:1": "| --gpus=a:1,b:1",
		"-n 2 --gpus-per-task=2 -c 3": "num=4 cpus=6 | --ntasks-per-node=2", "-G 8 -N 2": "num=4 | --nodes=2",

		"--mem=32GB": "ram=32G", "--mem 1500": "ram=1500M", "--mem=0": "| --mem=0", "-c 4 --mem-per-cpu=2g": "cpus=4 ram=8G",
		"-G2 --cpus-per-gpu=3 --mem-per-gpu=1T": "num=2 cpus=6 ram=2048G",

		"-J a -o %x.%4j%%.out -e %x.%4j%%.out": "name=a log=a.{id}%.out", "-o %N.out": "| --output=%N.out",
		"-d afterok:1:2,afterany:3": "after=1,2 after-any=3", "-d singleton": "| --dependency=singleton",

		`-J 'a "#b'`: `name=a "#b`, `-J a\#b#c -t 1`: "name=a#b", `-J 'it\'s'`: "name=it's",
		"--exclusive -Ht 1": "time=1m | --exclusive | --hold", "--qos high -t 1": "time=1m | --qos=high",
		"-t 1\n#SBATCH hetjob\n#SBATCH -t 2": "time=1m | hetjob",
	} {
		text := "#!/bin/sh\n#SBATCH " + line + "\ntrue\n"
		for _, saved := range []string{text, strings.ReplaceAll(text, "\n", "\r\n"), "\ufeff" + text} {
			if got := advise(saved, job.NewSpec()); got != want {
				t.Errorf("%q gives %q, want %q", saved, got, want)
			}
		}
	}
}

func TestWhereTheLinesEnd(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff#SBATCH -t 1":             "time=1m",
		"\n  # note\n \t\n#SBATCH -t 1":  "time=1m",
		" #SBATCH -t 1\n# SBATCH -t 1\n": "no lines",
		"set -e\n#SBATCH -t 1\n":         "no lines",
		"  set -e\n#SBATCH -t 1\n":       "no lines",
		"\x7fELF\n#SBATCH -t 1\n":        "no lines",
	} {
		if got := advise(text, job.NewSpec()); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestTranslateForSlurm(t *testing.T) {
	spec := job.NewSpec()
	spec.Slurm, spec.SlurmArgs = true, []string{"-A", "mine"}
	for text, want := range map[string]string{
		"#SBATCH -N2 -G a100:8 -p gpu --account=lab": "nodes=2 num=4 model=a100 slurm-arg=--partition=gpu",
		"#SBATCH -N2\ncd x\nsrun python train.py":    "| --nodes=2",
		"#SBATCH -N2\nsrun python train.py":          "| --nodes=2",
	} {
		if got := advise(text, spec); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func FuzzTranslate(f *testing.F) {
	f.Add("#SBATCH -a 0-9:2%3 -t 1-2:3 -o %4a.%x --gres=gpu:a:2 --mem=1G -d afterok:1 -Ht1 'a")
	f.Fuzz(func(_ *testing.T, text string) { advise(text, job.NewSpec()) })
}
