package training

import (
	"flag"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"gpurun/internal/sys/proc"
)

var every = flag.Bool("every", false, "try every style in every way for every cause")

const torchrun = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 "

// A way is a command line, in which STYLE is how the loop saves.
type way struct {
	name    string
	ranks   int
	command string
}

func (w way) args(t trial, style string) []string {
	line := strings.ReplaceAll(w.command, "STYLE", style)
	if strings.Contains(line, "PORT") {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		t.must(err)
		line = strings.ReplaceAll(line, "PORT", strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
		t.must(listener.Close())
	}
	if before, script, found := strings.Cut(line, "-c "); found {
		return append(strings.Fields(before), "-c", script)
	}
	return strings.Fields(line)
}

// try has each style meet each way, with the causes taking turns.
func try(t *testing.T, styles []string, ways ...way) {
	for i, w := range ways {
		for j, style := range styles {
			for k, c := range causes {
				if *every || k == (i+j)%len(causes) {
					t.Run(w.name+"/"+style+"/"+c.name, func(t *testing.T) {
						trial := newTrial(t)
						trial.stop(c, w.ranks, w.ranks, w.args(trial, style)...)
					})
				}
			}
		}
	}
}

func TestAStoppedLoopSaves(t *testing.T) {
	try(t, []string{"interrupt", "term", "helper"},
		way{"direct", 1, "python loop.py STYLE"},
		way{"spawned-workers", 1, "python loop.py STYLE --workers spawn"},
		way{"bash", 1, "bash -c for next in 'python loop.py STYLE' 'touch further'; do $next; done"},
		way{"subprocess", 1, "python wrapper.py python loop.py STYLE"},
		way{"torchrun", 2, torchrun + "loop.py STYLE"},
		// On a CPU, accelerate starts several ranks only when it is told that there are GPUs.
		way{"accelerate", 2, "accelerate launch --multi_gpu --num_processes 2 --main_process_port PORT loop.py STYLE"},
		way{"accelerate-alone", 1, "accelerate launch --cpu --num_processes 1 loop.py STYLE"},
	)
}

func TestInAwkwardPlaces(t *testing.T) {
	try(t, []string{"interrupt", "term"},
		way{"forking-workers", 1, "python loop.py STYLE --between-epochs"},
		way{"spawning-workers", 1, "python loop.py STYLE --between-epochs --workers spawn"},
		way{"fork-server", 1, "python loop.py STYLE --workers forkserver"},
		way{"multiprocessing", 2, "python loop.py STYLE --children 2"},
		way{"timeout", 1, "timeout 1h python loop.py STYLE"},
		way{"timeout-in-a-shell", 1, "-c timeout 1h python loop.py STYLE; touch further"},
	)
}

func TestLightning(t *testing.T) {
	try(t, []string{"callback"}, way{"direct", 1, "python lit.py 1"}, way{"fabric", 2, "python fabric.py"})
}

// Rank 0 starts rank 1 by the full path, passes SIGTERM on to it, and saves for both.
func TestLightningWithTwoRanks(t *testing.T) {
	trial := newTrial(t)
	trial.stop(cancel, 2, 1, "python", "lit.py", "2")
}

func TestASavePrintsThroughAPipe(t *testing.T) {
	trial := newTrial(t)
	trial.stop(cancel, 1, 1, "-c", "python loop.py interrupt 2>&1 | tee log")
	if log := trial.read("log"); !strings.Contains(log, "writing the checkpoint") {
		t.Errorf("the log has %q", log)
	}
}

func TestTorchrunNeitherKillsNorRestartsARankThatSaves(t *testing.T) {
	trial := newTrial(t)
	trial.stop(cancel, 2, 1, strings.Fields(torchrun+"--max-restarts 3 loop.py interrupt --one-fails")...)
	if !trial.has("failed.1") {
		t.Error("rank 1 did not get as far as failing")
	}
}

func TestAnExplicitSignalIsSentAsGiven(t *testing.T) {
	trial := newTrial(t)
	trial.stop(cancel, 1, 0, "--stop-signal", "TERM", "python", "loop.py", "interrupt")
	if trial.has("saving.0") {
		t.Error("it got SIGINT")
	}
}

func TestTheWrapPackage(t *testing.T) {
	term := cause{name: "term", stop: func(t trial, job *exec.Cmd, gone func()) {
		t.must(proc.Child(job.Process.Pid).Signal(syscall.SIGTERM))
		t.finish(job, "exit status 0") // the loop's own
		gone()
	}}
	for style, c := range map[string]cause{"term": ctrlC, "interrupt": term} {
		t.Run(style+"/"+c.name, func(t *testing.T) {
			trial := newTrial(t)
			program := trial.bed.Path("wrapped/wrapped")
			if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, "./testdata/wrapped").CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			job := trial.start(program, "python", "loop.py", style)
			trial.await(job, "ready.0")
			c.stop(trial, job, func() { trial.checkSaved(1, 1) })
		})
	}
}

func TestEachInterruptOfAKernelReachesItsCell(t *testing.T) {
	trial := newTrial(t)
	trial.run("python", "notebook.py")
	if got := trial.read("output"); strings.Count(got, "KeyboardInterrupt\n") != 2 ||
		!strings.Contains(got, "2 cells on GPU 0\n") {
		t.Error("want two interrupted cells, and then a kernel that remembers them")
	}
}
