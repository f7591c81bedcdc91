package queue

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"gpurun/internal/sys/shareddir"
)

// AllocationPrefix begins the name of an allocation's pool, which lies in the machine's.
const AllocationPrefix = "slurm-job-"

// Allocation is the id of the Slurm job that this process is part of, or "".
func Allocation() string {
	id := os.Getenv("SLURM_JOB_ID")
	if strings.Trim(id, "0123456789") != "" {
		return ""
	}
	return id
}

// allocationPaths gives an allocation a pool of its own on each node, since
// two of them may both have a "GPU 0". After a requeue it has other GPUs, and
// so another pool.
func allocationPaths(machine Paths) Paths {
	base := machine.Live
	if strings.HasPrefix(filepath.Base(base), AllocationPrefix) {
		base = filepath.Dir(base) // GPURUN_DIR comes from an enclosing gpurun
	}
	if dir, err := shareddir.Open(base); err == nil {
		dir.Close() // made for all users, and not as a mere parent
	}
	name := AllocationPrefix + Allocation()
	if restarts, _ := strconv.Atoi(os.Getenv("SLURM_RESTART_COUNT")); restarts > 0 {
		name += "." + strconv.Itoa(restarts)
	}
	if node := os.Getenv("SLURMD_NODENAME"); node != "" {
		name += "-" + filepath.Base(node)
	}
	// So may two steps that each have a part of the job's GPUs.
	if part := os.Getenv("SLURM_STEP_GPUS"); part != "" && part != os.Getenv("SLURM_JOB_GPUS") {
		name += "-gpu" + filepath.Base(part)
	}
	dir := filepath.Join(base, name)
	return Paths{
		Live: dir, Lasting: dir, Legacy: dir + "/gpu_scheduler_info", Policy: []string{dir + "/config.toml"},
		Custom: machine.Custom,
	}
}
