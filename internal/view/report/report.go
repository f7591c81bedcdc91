// Package report turns the state into what people and programs are shown.
package report

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"gpurun/internal/backend/local"
	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/gpu"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/sys/sandbox"
	"gpurun/internal/text/display"
	"gpurun/internal/user/private"
	"gpurun/status"
)

// Take reports on the pool as it is now. It leaves the probe of the driver open
// for the next call.
func Take(q *queue.Queue, store *private.Store) (status.Report, error) { return take(q, store) }

// TakePublic is Take without the warnings that concern only the caller.
func TakePublic(q *queue.Queue) (status.Report, error) { return take(q, nil) }

func take(q *queue.Queue, store *private.Store) (status.Report, error) {
	var warnings []string
	policy, err := q.ReadPolicy()
	if err != nil {
		warnings = append(warnings, err.Error())
	}
	if warning := policyOwner(policy); warning != "" && store != nil {
		warnings = append(warnings, warning)
	}
	if !policy.Trusted {
		policy.IdleReclaim = 0
	}
	driverErr := q.Survey(queue.Now())
	s, err := q.Snapshot()
	if err != nil {
		return status.Report{}, err
	}
	switch {
	case driverErr != nil && (!errors.Is(driverErr, gpu.ErrNoDriver) || q.View() != ""):
		warnings = append(warnings, sandbox.Blame(driverErr).Error())
	case len(s.Pool()) == 0 && q.View() == "":
		warnings = append(warnings, sandbox.Blame(local.ErrNoPool).Error())
	}
	if store != nil {
		if n := local.Stranded(store, q, s); n > 0 {
			warnings = append(warnings, fmt.Sprintf("a crash or a reboot has cut off %d of your detached jobs; "+
				"bring them back with gpurun --restore", n))
		}
	}
	now := queue.Now()
	b := builder{
		queue: q, state: s, now: now, outlook: sched.Foresee(s, now),
		idleAfter: sched.IdleAfter(policy.IdleReclaim),
	}
	report := status.Report{Version: status.Version, Warnings: warnings}
	for _, g := range s.GPUs {
		if !g.Off || len(s.Claimants(g)) > 0 {
			report.GPUs = append(report.GPUs, b.gpu(g))
		}
	}
	byKey := func(a, b *state.Job) int { return a.Key.Compare(b.Key) }
	for _, j := range slices.SortedStableFunc(slices.Values(s.Jobs), byKey) {
		report.Jobs = append(report.Jobs, b.job(j))
		report.Warnings = append(report.Warnings, sched.Intrusions(s, j)...)
	}
	b.addCalendar(&report)
	for _, name := range q.Suspects(s) {
		report.Warnings = append(report.Warnings, history.SuspectAdvice(name))
	}
	return report, nil
}

type builder struct {
	queue     *queue.Queue
	state     *state.State
	now       state.Time
	outlook   sched.Outlook
	idleAfter time.Duration
}

func (b builder) gpu(g *state.GPU) status.GPU {
	row := status.GPU{
		Index: g.Index, UUID: display.NullIfZero(g.UUID), Name: display.NullIfZero(g.Model),
		MemoryTotalMiB: display.NullIfZero(g.TotalMiB),
	}
	if g.MIG() {
		row.MIG = new(g.Instance - 1)
	}
	if g.TotalMiB > 0 && g.Fault == "" {
		row.MemoryUsedMiB = &g.UsedMiB
	}
	if g.Sampled != 0 && g.Utilization >= 0 && g.Fault == "" {
		row.Utilization = &g.Utilization
	}
	holders := slices.DeleteFunc(b.state.Claimants(g), func(j *state.Job) bool { return !j.Holds() })
	for _, j := range holders {
		if id, _ := j.Key.Split(); !slices.Contains(row.Jobs, id) {
			row.Jobs = append(row.Jobs, id)
		}
	}
	for _, p := range g.Outsiders() {
		row.Processes = append(row.Processes, process(p))
	}
	if g.Legacy != nil {
		row.Processes = append(row.Processes, process(g.Legacy))
	}
	var reason string
	row.State, reason = b.condition(g, holders)
	row.Reason, row.OutOfService = display.NullIfZero(reason), g.Drain != nil || g.Fault != ""
	return row
}

func (b builder) condition(g *state.GPU, holders []*state.Job) (condition, reason string) {
	if g.Drain != nil {
		reason = g.Drain.Words()
		if g.Drain.Vacate {
			reason = "vacated for " + g.Drain.User
		}
	}
	active := slices.DeleteFunc(slices.Clone(holders), func(j *state.Job) bool {
		return j.Parent != "" && b.state.Job(j.Parent) != nil
	})
	if len(active) > 1 {
		active = slices.DeleteFunc(active, func(j *state.Job) bool { return j.Booked }) // its user's job is on it
	}
	switch {
	case g.Fault != "" && len(active) == 0:
		return "bad", g.Fault
	case g.Drain != nil && !slices.ContainsFunc(active, func(j *state.Job) bool { return !j.Yielded }):
		return "drained", reason
	case g.Fault != "":
		reason = g.Fault
	}
	switch {
	case len(active) > 0 && active[0].Shares():
		return "shared", reason
	case len(active) > 0 && active[0].Reserve:
		return "reserved", reason
	case len(active) > 0:
		return "busy", reason
	case g.Legacy != nil:
		return "outside", "held through the older scheduler"
	case g.Outside:
		return "outside", ""
	case len(b.state.Missing) > 0:
		return "busy", "perhaps held by job " + string(b.state.Missing[0]) + ", whose claim was lost with the state"
	case b.state.Quiet > b.now:
		return "busy", "perhaps held by a job whose claim was lost with the state"
	}
	kept := b.outlook.Kept[g.Key()]
	for _, offered := range b.state.Claimants(g) {
		kept = offered.Key
	}
	if kept != "" {
		reason = "kept for job " + string(kept)
	}
	return "free", reason
}

func process(p *state.Process) status.Process {
	row := status.Process{PID: display.NullIfZero(p.PID), User: display.NullIfZero(p.User), Command: p.Name}
	if p.MiB >= 0 {
		row.MemoryMiB = &p.MiB
	}
	if p.Started != 0 {
		row.Started = new(time.UnixMilli(p.Started))
	}
	return row
}

func (b builder) job(j *state.Job) status.Job {
	info := j.Describe()
	id, run := j.Key.Split()
	var parent int64
	if b.state.Job(j.Parent) != nil {
		parent, _ = j.Parent.Split()
	}
	row := status.Job{
		ID: id, Run: display.NullIfZero(run), Name: info.Name, User: display.User(j.UID),
		Command: info.Command, Params: history.Values(info.Params), Dir: info.Dir,
		Commit: display.NullIfZero(info.Commit), Edits: display.NullIfZero(info.Edits),
		Dirty: info.Dirty, Changed: info.Changed,
		Num: j.Num, Priority: j.Priority, Preemptible: j.Preemptible, Parent: display.NullIfZero(parent),
		Submitted: time.UnixMilli(info.Submitted), TimeLimitSeconds: display.NullIfZero(j.Limit.Seconds()),
		CPUs: display.NullIfZero(j.CPUs), RAMMiB: display.NullIfZero(j.RAMMiB),
		MemoryPromisedMiB: display.NullIfZero(j.MemoryMiB),
		MemoryPercent:     display.NullIfZero(100 * float64(j.Fraction) / state.WholeCard),
	}
	if j.Holds() {
		b.describeHolder(j, &row)
	} else {
		b.describeWaiter(j, &row)
	}
	b.addFuture(j, &row)
	return row
}

func (b builder) describeWaiter(j *state.Job, row *status.Job) {
	wait, waits := b.outlook.Waits[j.Key]
	if !waits {
		wait.Reason = sched.AboutToStart
	}
	row.State, row.Reason, row.Place = "waiting", &wait.Reason, display.NullIfZero(wait.Place)
	row.PlaceReason = display.NullIfZero(b.outlook.Why(j.Key))
	if start, foretold := b.outlook.Starts[j.Key]; foretold {
		row.ExpectedStart = expected(start)
	}
	if tally := j.Sweep; tally != nil {
		row.Sweep = &status.Sweep{
			Total: tally.Total, Waiting: tally.Left, Succeeded: tally.Succeeded,
			Failed: tally.Failed - tally.Cancelled, Cancelled: tally.Cancelled,
		}
		for _, other := range b.state.Jobs {
			if other.Key.Sweep() == j.Key {
				row.Sweep.Running++
			}
		}
		if tally.Left == 0 {
			row.State, row.Reason, row.Place = "running", nil, nil
		}
		if local.Unkept(b.queue, j) {
			row.Reason, row.Place, row.PlaceReason, row.ExpectedStart = new(local.UnkeptReason(j)), nil, nil, nil
		}
	}
}

func (b builder) describeHolder(j *state.Job, row *status.Job) {
	gpus := b.state.Claimed(j)
	row.State, row.Reason, row.Devices = string(j.Phase), display.NullIfZero(j.Note), state.Names(gpus)
	if j.Phase == state.Reserved {
		row.State, row.ReservedUntil = "running", expected(j.Since.Add(j.Limit))
	}
	if j.Task != nil {
		row.PID, row.Started = display.NullIfZero(j.Task.PID), new(time.UnixMilli(j.Task.Started))
	}
	var used int64
	for _, g := range gpus {
		row.GPUs = append(row.GPUs, g.Index)
		used = max(used, g.UsedBy(j.Key))
		if j.Shares() {
			row.MemoryPromisedMiB = display.NullIfZero(j.PromisedMiB(g))
		}
	}
	row.MemoryUsedMiB = display.NullIfZero(used)
	if promised := row.MemoryPromisedMiB; promised != nil && used > *promised {
		row.Flags = append(row.Flags, "over its promise")
	}
	if u := j.Usage; u != nil && u.RAMMiB+u.MilliCPUs > 0 {
		row.CPUsUsed, row.RAMUsedMiB = new(float64(u.MilliCPUs)/1000), display.NullIfZero(u.RAMMiB)
		if j.RAMMiB > 0 && u.RAMMiB > j.RAMMiB {
			row.Flags = append(row.Flags, "uses more RAM than its --ram")
		}
	}
	if j.Usage != nil && j.Usage.IdleSince != 0 && j.Phase != state.Paused {
		if idle := b.now.Sub(j.Usage.IdleSince); idle >= b.idleAfter {
			row.IdleSeconds = new(idle.Seconds())
		}
	}
	for _, g := range b.state.GPUs {
		if g.Drain != nil && !j.Yielded && slices.Contains(gpus, g) {
			row.Flags = append(row.Flags, "is on GPU "+g.Name()+", which is drained by "+g.Drain.User)
		}
		if g.Fault != "" && slices.Contains(gpus, g) {
			row.Flags = append(row.Flags, "is on GPU "+g.Name()+", which is bad: "+g.Fault)
		}
		if slices.ContainsFunc(g.Outsiders(), func(p *state.Process) bool { return p.Job == j.Key }) {
			row.Flags = append(row.Flags, "uses GPU "+g.Name()+", which it was not given")
		}
	}
	if len(gpus) < j.Num && !j.Booked {
		row.Flags = append(row.Flags, "has lost a claim to --release")
	}
}
