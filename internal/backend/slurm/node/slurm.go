package node

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/text/display"
)

// Timeout is longer than Slurm's programs take to give up on a controller.
const Timeout = time.Minute

// ask runs one of Slurm's programs, without the user's defaults for it.
func ask(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	var remarks strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr, cmd.WaitDelay = &remarks, time.Second
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "SCANCEL_") || strings.HasPrefix(entry, "SQUEUE_")
	})
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s failed: %s", program, display.Text(cmp.Or(strings.TrimSpace(remarks.String()), err.Error())))
	}
	return strings.TrimSpace(string(out)), nil
}

func (a *attempt) slurmID() string {
	if a.Run > 0 {
		return os.Getenv("SLURM_ARRAY_JOB_ID") + "_" + os.Getenv("SLURM_ARRAY_TASK_ID")
	}
	return os.Getenv("SLURM_JOB_ID")
}

// slurmState is the job's state and the reason for it, or "" if Slurm does not say.
func (a *attempt) slurmState() string {
	state, _ := ask("squeue", "--noheader", "--states=all", "--jobs="+a.slurmID(), "--format=%T %r")
	return state
}

// signalNodes reaches the warden on each node of --nodes, and not the conductor.
func (a *attempt) signalNodes(sig syscall.Signal) {
	_, _ = ask("scancel", "--quiet", "--signal="+strconv.Itoa(int(sig)), a.slurmID()) // they may all have gone
}

// address is where the other nodes can reach this one.
func address() string {
	description, _ := ask("scontrol", "show", "node", name())
	for word := range strings.FieldsSeq(description) {
		if address, found := strings.CutPrefix(word, "NodeAddr="); found {
			return address
		}
	}
	host, _ := os.Hostname() // the task will say if that is no good
	return host
}
