package status

import (
	"cmp"
	"fmt"
	"slices"

	"gpurun/internal/text/display"
)

// maxProcessRows bounds the outside processes that are listed for one GPU.
const maxProcessRows = 4

// use is one row's worth of what happens on a GPU.
type use struct {
	job, user string
	state     display.Cell
	age, what string
	memory    string // its own part; "" if the row stands for the whole GPU
}

// block is a GPU and its uses, or neighbouring GPUs that one job has to itself.
type block struct {
	gpus []GPU
	uses []use
}

// gpuTable also returns the jobs under way that it does not show.
func (s Screen) gpuTable(r Report) (text string, others []*Job) {
	holders := map[string][]*Job{}
	for _, gpu := range r.GPUs {
		holders[gpu.device()] = nil
	}
	for i := range r.Jobs {
		job := &r.Jobs[i]
		if job.State == "waiting" || job.Sweep != nil {
			continue
		}
		shown := false
		for _, device := range job.devices() {
			if jobs, listed := holders[device]; listed && job.Parent == nil && job.Slurm == nil {
				holders[device], shown = append(jobs, job), true
			}
		}
		if !shown {
			others = append(others, job)
		}
	}
	var blocks []block
	for _, gpu := range r.GPUs {
		uses := s.uses(gpu, holders[gpu.device()])
		if last := len(blocks) - 1; last >= 0 && blocks[last].extendsTo(gpu, uses) {
			blocks[last].gpus = append(blocks[last].gpus, gpu)
		} else {
			blocks = append(blocks, block{[]GPU{gpu}, uses})
		}
	}
	table := s.table(
		display.Column{Title: "GPU"}, display.Column{Title: "MEMORY", Right: true, Optional: true},
		display.Column{Title: "UTIL", Right: true, Optional: true}, display.Column{Title: "JOB", Right: true},
		display.Column{Title: "USER", Min: 8}, display.Column{Title: "STATE"},
		display.Column{Title: "TIME", Right: true}, display.Column{Title: "COMMAND", Min: 16, Keep: 20},
	)
	for _, b := range blocks {
		b.addTo(table)
	}
	return table.String() + table.LeftOut(), others
}

// uses lists a GPU's rows. The first stands for the whole GPU.
func (s Screen) uses(gpu GPU, jobs []*Job) []use {
	var uses []use
	for _, job := range jobs {
		row := use{
			job: job.label(), user: job.User, state: job.stateCell(), age: s.age(job.Started), what: s.title(job),
		}
		if promise := job.promise(); promise != "" {
			row.memory = size(job.MemoryUsedMiB) + " of " + promise
		} else if len(uses) > 0 {
			row.memory = size(job.MemoryUsedMiB)
		}
		uses = append(uses, row)
	}
	for i, process := range gpu.Processes {
		row := use{
			job: none, user: orUnknown(process.User), state: stateCell("outside"), age: s.age(process.Started),
			what: process.title(),
		}
		if len(jobs)+len(gpu.Processes) > 1 {
			row.memory = size(process.MemoryMiB)
		}
		if rest := len(gpu.Processes) - i; i == maxProcessRows && rest > 1 {
			uses = append(uses, use{none, none, row.state, none, fmt.Sprintf("and %d more processes", rest), none})
			break
		}
		uses = append(uses, row)
	}
	whole := use{job: none, user: none, state: stateCell(gpu.State), age: none, what: display.OrZero(gpu.Reason)}
	if len(uses) == 0 || uses[0].memory != "" || gpu.State == "drained" || gpu.State == "bad" {
		for i, job := range jobs {
			uses[i].memory = cmp.Or(uses[i].memory, size(job.MemoryUsedMiB))
		}
		return slices.Insert(uses, 0, whole)
	}
	return uses
}

func (b block) extendsTo(next GPU, uses []use) bool {
	last := b.gpus[len(b.gpus)-1]
	return len(uses) == 1 && uses[0].job != none && slices.Equal(uses, b.uses) &&
		last.MIG == nil && next.MIG == nil && next.Index == last.Index+1 &&
		size(next.MemoryTotalMiB) == size(last.MemoryTotalMiB)
}

func (b block) addTo(table *display.Table) {
	names := make([]string, len(b.gpus))
	for i, gpu := range b.gpus {
		names[i] = gpu.device()
	}
	for i, row := range b.uses {
		utilization := ""
		if i == 0 {
			row.memory, utilization = b.memory(), unknown
			if percent := b.mean(func(g GPU) *int64 { return g.Utilization }); percent != nil {
				utilization = fmt.Sprintf("%d%%", *percent)
			}
		}
		table.AddCells(plain(display.List(names)), plain(row.memory), plain(utilization),
			plain(row.job), plain(row.user), row.state, plain(row.age), plain(row.what))
	}
}

// memory gives used and total GiB for one GPU of the block, on average.
func (b block) memory() string {
	used, total := b.mean(func(g GPU) *int64 { return g.MemoryUsedMiB }), b.gpus[0].MemoryTotalMiB
	gib := func(mib int64) int64 { return (mib + 512) / 1024 }
	switch {
	case total == nil:
		return size(used)
	case used == nil:
		return fmt.Sprintf("?/%dG", gib(*total))
	}
	return fmt.Sprintf("%d/%dG", gib(*used), gib(*total))
}

// mean is nil if the figure is unknown for any GPU of the block.
func (b block) mean(figure func(GPU) *int64) *int64 {
	var sum int64
	for _, gpu := range b.gpus {
		value := figure(gpu)
		if value == nil {
			return nil
		}
		sum += *value
	}
	return new(sum / int64(len(b.gpus)))
}

func (g GPU) device() string { return display.Device(g.Index, g.MIG) }

func (p Process) title() string {
	switch {
	case p.PID == nil:
		return p.Command
	case p.Command == "":
		return fmt.Sprintf("pid %d", *p.PID)
	}
	// The pid is what finds the process, so a long command must not push it off the screen.
	return fmt.Sprintf("%s (pid %d)", display.Cut(display.Text(p.Command), 40), *p.PID)
}
