package training

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
)

var bothStyles = []string{"interrupt", "term"}

// further touches that file, unless it runs after a pre-emption.
const further = `test -n "$GPURUN_RESUME" || touch further`

func need(t *testing.T, program string) {
	if _, err := exec.LookPath(program); err != nil {
		t.Skip("no " + program)
	}
}

func TestUnderAnyLauncher(t *testing.T) {
	need(t, "make")
	try(t, bothStyles,
		way{"uv", 1, "uv run --no-project --offline --no-cache python plain.py STYLE"},
		way{"xargs", 2, "-c seq 0 1 | xargs -P2 -I{} env RANK={} python plain.py STYLE; " + further},
		way{"make", 2, "make -j2 HOW=STYLE"},
		way{"deepspeed", 2, "python wrapper.py python launcher.py python plain.py STYLE"},
	)
}

func TestUnderGNUParallel(t *testing.T) {
	need(t, "parallel")
	const queue = `-c parallel --will-cite -j2 ::: 'RANK=0 python plain.py STYLE' 'RANK=1 python plain.py STYLE' '`
	try(t, bothStyles, way{"parallel", 2, queue + further + "'"})
}

func TestWithChildrenOfItsOwn(t *testing.T) {
	try(t, bothStyles,
		way{"idle-child", 1, "python plain.py STYLE idle-child"},
		way{"commands", 1, "python plain.py STYLE commands"},
		way{"pool", 1, "python plain.py STYLE pool"},
		way{"python-child", 1, "python plain.py STYLE python-child gpu"},
	)
}

func TestCapturedOutputArrives(t *testing.T) {
	conda := os.Getenv("GPURUN_TEST_CONDA")
	for name, command := range map[string]string{
		"subprocess": "python capture.py python plain.py STYLE loud",
		"conda":      conda + "/bin/conda run -p " + conda + " python plain.py STYLE loud",
		"parallel":   "parallel --will-cite python plain.py STYLE ::: loud",
	} {
		for _, style := range bothStyles {
			t.Run(name+"/"+style, func(t *testing.T) {
				if name == "conda" && conda == "" {
					t.Skip("set GPURUN_TEST_CONDA to the prefix of an environment with conda")
				} else if name == "parallel" {
					need(t, name)
				}
				trial := newTrial(t)
				trial.stop(cancel, 1, 1, strings.Fields(strings.ReplaceAll(command, "STYLE", style))...)
				if !strings.Contains(trial.read("output"), "writing the checkpoint") {
					t.Error("its last output was lost")
				}
			})
		}
	}
}

func TestBehindAnAmpersand(t *testing.T) {
	const both = "RANK=0 python plain.py STYLE & RANK=1 python plain.py STYLE & wait; " + further
	try(t, []string{"term"}, way{"handler", 2, "-c " + both})

	t.Run("no-handler", func(t *testing.T) {
		trial := newTrial(t)
		trial.stop(cancel, 2, 0, "-c", strings.ReplaceAll(both, "STYLE", "interrupt"))
		trial.run("gpurun", "--history", "--json")
		for _, said := range []string{"gpurun: ", `"reason": ?"`} {
			if !regexp.MustCompile(said + ".*python had no way to save.*start it without &").MatchString(trial.read("output")) {
				t.Errorf("no advice after %s", said)
			}
		}
	})
}

func TestAHeldLauncherIsNotLeftStopped(t *testing.T) {
	trial := newTrial(t)
	trial.run("gpurun", "-d", "--grace", "10m", "-c",
		`keepers; echo $$ >launcher.pid; python -c 'import os, signal
signal.signal(signal.SIGTERM, lambda *_: open("saving.0", "w"))
open("ready.0", "w")
os.system("gate save")'; true`)
	testbed.Eventually(t, "the loop", func() bool { return trial.has("save.pid") })
	trial.run("gpurun", "--cancel", "1")
	launcher := trial.process("launcher.pid")
	testbed.Eventually(t, "the hold", func() bool { return proc.Tracer(launcher.PID) != 0 })

	keeper, supervisor := trial.process("keeper.pid"), trial.process("supervisor.pid")
	trial.must(keeper.Signal(syscall.SIGSTOP)) // lest it take over
	trial.must(supervisor.Signal(syscall.SIGKILL))
	trial.must(keeper.Signal(syscall.SIGKILL))
	trial.bed.Open("save")
	testbed.Eventually(t, "the launcher to end", func() bool { return !proc.Alive(launcher.PID, launcher.Start) })
}
