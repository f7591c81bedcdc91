package stop

import (
	"strings"
	"testing"

	"gpurun/internal/sys/proc"
)

// grow reads a tree with a line for each process, indented by tabs. A line has the role that is expected, and then the facts.
func grow(t *testing.T, text string) (tree, []string) {
	var grown tree
	var want []string
	above := map[int]int{}
	for line := range strings.Lines(strings.Trim(text, "\n")) {
		depth, words := strings.Count(line, "\t"), strings.Fields(line)
		m := &member{Process: proc.Process{PID: len(grown) + 2, Parent: above[depth-1]}}
		above[depth] = m.PID
		for _, word := range words[1:] {
			switch name, value, _ := strings.Cut(word, "="); name {
			case "python": // which catches SIGINT
				m.python, m.saver, m.script = true, true, value
			case "term":
				m.saver, m.catchesStop = true, true
			case "gpu":
				m.onGPU = true
			case "worker":
				m.worker, m.library = true, true
			case "server":
				m.forkServer, m.library = true, true
			case "fork":
				m.python, m.saver, m.multiprocessing = true, true, true
			case "new":
				m.unbegun = true
			case "rank":
				m.rank = value
			case "gpurun":
				m.supervisor, m.saver = true, true
			case "daemon":
				m.daemon = true
			case "in":
				m.input = "pipe:" + value
			case "out":
				m.outputs = []string{"pipe:" + value}
			default:
				t.Fatalf("no fact is called %q", name)
			}
		}
		grown, want = append(grown, m), append(want, words[0])
	}
	grown.link()
	return grown, want
}

func TestSorting(t *testing.T) {
	for name, text := range map[string]string{
		"a loop with workers and an idle child": `
ordinary python
	helper fork worker
	helper python`,
		"a loop that runs a command": `
ordinary python
	helper
		helper`,
		"wrappers": `
wrapper python
	wrapper
		ordinary python`,
		"a launcher that is itself on a GPU": `
ordinary python=drive.py gpu
	ordinary python=train.py gpu`,
		"spawn": `
ordinary python
	ordinary fork
	helper fork new`,
		"a fork server": `
ordinary python term
	helper python server
		peer fork gpu`,
		"a trainer's pool has its handler, and must not run it": `
ordinary python term gpu
	helper fork term`,
		"Lightning, started by a relative path": `
ordinary python=./fit.py term
	peer python=/home/alice/fit.py term rank=1`,
		"DeepSpeed": `
wrapper python=deepspeed term
	wrapper python=deepspeed.launcher.launch term
		ordinary python=train.py rank=0
		ordinary python=train.py rank=1`,
		"filters": `
wrapper
	ordinary python out=1
	helper in=1 out=2
	helper python in=2`,
		"training that reads a pipe": `
wrapper
	ordinary python out=1
	ordinary python gpu in=1`,
		"a gpurun stops its own task": `
wrapper
	ordinary gpurun
		helper python gpu`,
		"a database that the script has started": `
ordinary python
helper term daemon
ordinary python gpu daemon`,
	} {
		t.Run(name, func(t *testing.T) {
			members, want := grow(t, text)
			members.sort()
			for i, m := range members {
				got := [...]string{"ordinary", "peer", "helper"}[m.role]
				if m.role == ordinary && m.isWrapper() {
					got = "wrapper"
				}
				if got != want[i] {
					t.Errorf("line %d is %s; want %s", i+1, got, want[i])
				}
			}
		})
	}
}
