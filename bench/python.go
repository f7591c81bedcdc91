package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// The Python rows are measured by testdata/calls.py, on two cards of the fake driver.

func (b *bench) callGaps() error {
	figures, err := b.python("gaps", max(b.scaled(6), 2), 3)
	if figures == nil {
		return err
	}
	for i, label := range []string{"a GPU's idle time between Executor calls", "the same between Hydra's runs"} {
		b.print(line{label: label, unit: "ms", figures: figures[i : i+1], against: "import", base: figures[2], target: 0.33})
	}
	b.print(line{label: "import torch", unit: "ms", figures: figures[2:]})
	return nil
}

func (b *bench) callsAgainstSubmitit() error {
	count := max(b.scaled(16), 4)
	figures, err := b.python("submitit", count, 2)
	if figures == nil {
		return err
	}
	b.print(line{
		label: fmt.Sprintf("%d calls of 3 s on 2 GPUs, above their work", count), unit: "ms", figures: figures[:1],
		against: "submitit", base: figures[1], target: 0.5,
	})
	return nil
}

func (b *bench) trivialCall() error {
	figures, err := b.python("trivial", b.scaled(30), 3)
	if figures == nil {
		return err
	}
	b.print(line{label: "a trivial submit().result()", unit: "ms", figures: figures[:1], target: 90})
	b.print(line{label: "the same, as an Executor's first", unit: "ms", figures: figures[1:2], target: 90})
	b.print(line{label: "Job.wait(), after the job's end", unit: "ms", figures: figures[2:], target: 10})
	return nil
}

// python returns a row's figures, or none if it has no Python to run it with.
func (b *bench) python(row string, count, want int) ([]float64, error) {
	prefix := os.Getenv("GPURUN_TEST_PYTHON")
	if prefix == "" {
		fmt.Printf("%s: skipped; set GPURUN_TEST_PYTHON to a prefix with PyTorch, Hydra, cloudpickle and submitit\n", row)
		return nil, nil
	}
	top, err := b.inRepo("pwd")
	if err != nil {
		return nil, err
	}
	t, err := b.newGpurun(fastDriver, 2)
	if err != nil {
		return nil, err
	}
	// The package as the binary installs it, where Python can keep its compiled files.
	path, err := t.output("-q", "-n", "0", "printenv", "PYTHONPATH")
	if err == nil {
		err = os.Symlink(b.gpurun, t.path("gpurun"))
	}
	if err != nil {
		return nil, err
	}
	t.env[0] = "PATH=" + t.dir + ":" + os.Getenv("PATH")
	t.program, t.env = prefix+"/bin/python", append(t.env, "PYTHONPATH="+strings.TrimSpace(string(path)))
	said, err := t.output(filepath.Join(top, "bench/testdata/calls.py"), row, strconv.Itoa(count))
	if err != nil {
		return nil, err
	}
	var figures []float64
	for word := range strings.FieldsSeq(string(said)) {
		if figure, err := strconv.ParseFloat(word, 64); err == nil {
			figures = append(figures, figure)
		}
	}
	if len(figures) != want {
		return nil, fmt.Errorf("expected %d figures in %q", want, said)
	}
	return figures, nil
}
