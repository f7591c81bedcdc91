package training

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// checkRanks checks what both of a job's ranks have seen, and gives their port.
func (t trial) checkRanks(name string, sum int, gpus string) (port string) {
	t.Helper()
	first, second := t.read(name+".0"), t.read(name+".1")
	port, found := strings.CutPrefix(first, fmt.Sprintf("sum %d on GPU %s, port ", sum, gpus))
	if !found || second != first {
		t.Errorf("%s's ranks saw %q and %q; want a sum of %d on GPU %s", name, first, second, sum, gpus)
	}
	if said := t.read("output"); !strings.Contains(said, "; port "+port+";") {
		t.Errorf("no start line has %s's port, %s", name, port)
	}
	return port
}

func TestTwoUsersTrainSideBySide(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("it takes root to be two users")
	}
	const otherUser = 1 // daemon, who has a name
	trial := newTrial(t)
	trial.bed.GPUs("cards 4")
	jobs := map[string]*exec.Cmd{
		"alice": trial.startAs(user, strings.Fields("gpurun -n 2 --name alice python ranks.py alice 1 spawn")...),
		"bob":   trial.startAs(otherUser, strings.Fields("gpurun -n 2 --name bob python ranks.py bob 100 spawn fail")...),
	}
	// All four ranks look for their partners at once, and none ends before all have added up.
	for _, stage := range []string{"-meet", "-end"} {
		var gates []string
		for name, job := range jobs {
			for _, gate := range []string{name + stage + "0", name + stage + "1"} {
				trial.await(job, gate+".pid")
				gates = append(gates, gate)
			}
		}
		for _, gate := range gates {
			trial.bed.Open(gate)
		}
	}
	trial.finish(jobs["alice"], "exit status 0")
	trial.finish(jobs["bob"], "exit status 1")

	out, err := trial.bed.Command("gpurun", "--history", "--json").Output()
	trial.must(err)
	var history struct {
		Jobs []struct {
			Name, State string
			GPUs        []int
		}
	}
	trial.must(json.Unmarshal(out, &history))
	ports, gpus := map[string]bool{}, map[int]bool{}
	for _, j := range history.Jobs {
		sum, verdict := 2, "succeeded"
		if j.Name == "bob" {
			sum, verdict = 200, "failed"
		}
		if j.State != verdict || len(j.GPUs) != 2 {
			t.Fatalf("the history has %+v", j)
		}
		port := trial.checkRanks(j.Name, sum, fmt.Sprintf("%d,%d", j.GPUs[0], j.GPUs[1]))
		ports[port], gpus[j.GPUs[0]], gpus[j.GPUs[1]] = true, true, true
	}
	if len(ports) != 2 || len(gpus) != 4 {
		t.Errorf("the jobs had the ports %v and the GPUs %v", ports, gpus)
	}
	trial.checkNothingIsLeft()
}

func TestALauncherStartsARankOnEachOfTheJobsGPUs(t *testing.T) {
	const saved = "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\ngpu_ids: 0,1\nnum_machines: " +
		"1\nnum_processes: 2\n"
	for name, command := range map[string]string{
		"torchrun":         "gpurun -f 2,3 torchrun ranks.py job 1 launched",
		"accelerate-saved": "env HF_HOME=hf gpurun -f 2,3 accelerate launch ranks.py job 1 launched",
		"accelerate-flag": "gpurun -f 2,3 accelerate launch --multi_gpu --num_processes 2 --gpu_ids 0,1 ranks.py " +
			"job 1 launched",
		"lightning-in-slurm": "env SLURM_JOB_ID=7 SLURM_JOB_NAME=job SLURM_NTASKS=1 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 " +
			"SLURM_LOCALID=0 SLURM_NODEID=0 CUDA_VISIBLE_DEVICES=2,3 gpurun -f 2,3 python ranks.py job 1 lightning",
	} {
		t.Run(name, func(t *testing.T) {
			trial := newTrial(t)
			trial.bed.GPUs("cards 4")
			trial.must(os.MkdirAll(trial.bed.Path("hf/accelerate"), 0o755))
			trial.must(os.WriteFile(trial.bed.Path("hf/accelerate/default_config.yaml"), []byte(saved), 0o644))
			trial.run(strings.Fields(command)...)
			trial.checkRanks("job", 2, "2,3")
		})
	}
}
