// Package metrics writes the status in Prometheus's text format.
//
// Every metric is a gauge, since gpurun has no process that lives long enough to
// count. Labels name GPUs and users but never jobs, so series do not pile up. A
// figure that the driver does not give has no sample.
package metrics

import (
	"maps"
	"slices"
	"time"

	"gpurun/internal/text/display"
	"gpurun/status"
)

// Text gives all the metrics of a report taken at now.
func Text(r status.Report, now time.Time) string {
	var p page
	p.gpus(r.GPUs)
	// A booking waits for its time, and not for GPUs.
	r.Jobs = slices.DeleteFunc(slices.Clone(r.Jobs), func(j status.Job) bool { return j.ReservedFrom != nil })
	p.queue(r.Jobs, now)
	p.users(r.Jobs, r.GPUs)
	p.gauge("warnings", "Warnings that gpurun --status would print, such as a failing driver.")
	p.sample(float64(len(r.Warnings)))
	return p.String()
}

func (p *page) gpus(gpus []status.GPU) {
	p.gauge("gpu_info", "Each GPU of the pool, always 1.")
	for _, g := range gpus {
		p.sample(1, gpuLabel(g), label{"uuid", display.OrZero(g.UUID)}, label{"model", display.OrZero(g.Name)})
	}
	p.gauge("gpu_state", "1 for the state that the GPU is in, and 0 for the others.")
	for _, g := range gpus {
		for _, state := range []string{"free", "busy", "shared", "outside", "reserved", "drained", "bad"} {
			p.sample(oneIf(g.State == state), gpuLabel(g), label{"state", state})
		}
	}
	figure := func(name, help string, divisor float64, of func(status.GPU) *int64) {
		p.gauge(name, help)
		for _, g := range gpus {
			if value := of(g); value != nil {
				p.sample(float64(*value)/divisor, gpuLabel(g))
			}
		}
	}
	const mibPerByte = 1.0 / (1 << 20)
	figure("gpu_memory_total_bytes", "The GPU's memory.", mibPerByte, func(g status.GPU) *int64 { return g.MemoryTotalMiB })
	figure("gpu_memory_used_bytes", "The part of it that is in use.", mibPerByte, func(g status.GPU) *int64 {
		return g.MemoryUsedMiB
	})
	figure("gpu_utilization_ratio", "The GPU's utilisation, from 0 to 1.", 100, func(g status.GPU) *int64 {
		return g.Utilization
	})
}

func (p *page) queue(jobs []status.Job, now time.Time) {
	counts := map[string]float64{}
	var longest time.Duration
	for _, j := range jobs {
		if j.State == "waiting" {
			counts[j.State] += waiting(j)
			longest = max(longest, now.Sub(j.Submitted))
		} else if j.Sweep == nil {
			counts[j.State]++
		}
	}
	p.gauge("jobs", "Jobs that have not ended. A sweep counts through its runs.")
	for _, state := range []string{"waiting", "running", "paused", "stopping"} {
		p.sample(counts[state], label{"state", state})
	}
	p.gauge("longest_wait_seconds", "How long ago the oldest waiting job was submitted, or 0.")
	p.sample(longest.Round(time.Millisecond).Seconds())
}

func (p *page) users(jobs []status.Job, pool []status.GPU) {
	held, idle, queued := map[string]float64{}, map[string]float64{}, map[string]float64{}
	for _, j := range jobs {
		gpus := float64(len(j.Devices)) * oneIf(j.Parent == nil && j.Slurm == nil)
		held[j.User] += gpus
		idle[j.User] += gpus * oneIf(j.IdleSeconds != nil)
		queued[j.User] += waiting(j)
	}
	byUser := func(name, help string, values map[string]float64) {
		p.gauge(name, help)
		for _, user := range slices.Sorted(maps.Keys(values)) {
			p.sample(values[user], label{"user", user})
		}
	}
	byUser("user_held_gpus", "GPUs that the user's jobs hold, whole or in part.", held)
	byUser("user_idle_gpus", "Those of them that the status flags as idle.", idle)
	byUser("user_waiting_jobs", "The user's waiting jobs and runs.", queued)
	byUser("user_outside_gpus", "GPUs that the user is on outside gpurun.", outside(pool, jobs))
}

func outside(pool []status.GPU, jobs []status.Job) map[string]float64 {
	counts := map[string]float64{}
	for _, g := range pool {
		counted := map[string]bool{"": true}
		for _, j := range jobs {
			counted[j.User] = counted[j.User] || slices.Contains(g.Jobs, j.ID)
		}
		for _, process := range g.Processes {
			if user := display.OrZero(process.User); !counted[user] {
				counted[user] = true
				counts[user]++
			}
		}
	}
	return counts
}

// waiting counts the jobs or runs that j has in the queue.
func waiting(j status.Job) float64 {
	if j.Sweep != nil {
		return float64(j.Sweep.Waiting)
	}
	return oneIf(j.State == "waiting")
}

func gpuLabel(g status.GPU) label { return label{"gpu", display.Device(g.Index, g.MIG)} }

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
