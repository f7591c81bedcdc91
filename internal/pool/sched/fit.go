package sched

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
)

// Fit judges whether a pool could ever give a job what it needs.
type Fit struct {
	State *state.State
	Known []*state.GPU // under the numbers that the job's user sees
	Need  *state.Need
	UID   int

	Limiter string // what has set Need.Only, and
	Remedy  string // how to get more than that
	Patient bool   // the driver is down, and the job can wait for it
}

// A demand is one thing that a job asks of a GPU.
type demand struct {
	met    func(*state.GPU) bool
	lack   string // how a GPU falls short; "" is by its fault
	remedy string
}

func (f *Fit) demands() []demand {
	n := f.Need
	var largest int64
	for _, g := range f.Known {
		largest = max(largest, g.UsableMiB)
	}
	return []demand{{
		met:  func(g *state.GPU) bool { return !g.Off || n.Parent != "" || len(n.Over) > 0 },
		lack: "is not in the pool",
	}, {
		met:    func(g *state.GPU) bool { return n.Only == nil || slices.Contains(n.Only, g.Key()) },
		lack:   "is ruled out by " + f.Limiter,
		remedy: f.Remedy,
	}, {
		met:    func(g *state.GPU) bool { return !slices.Contains(n.Exclude, g.Key()) },
		lack:   "is excluded",
		remedy: "use fewer, or exclude fewer",
	}, {
		met:    (&state.Need{Model: n.Model}).Allows,
		lack:   fmt.Sprintf("does not match --model %q", n.Model),
		remedy: f.models(),
	}, {
		met:    func(g *state.GPU) bool { return !g.MIG() || n.Num == 1 },
		lack:   "is a MIG instance, of which a job can use only one",
		remedy: "use -n 1",
	}, {
		met:    func(g *state.GPU) bool { return n.MemoryMiB == 0 || g.TotalMiB > 0 || g.Fault != "" },
		lack:   "does not tell its memory",
		remedy: "give -m as a percentage, such as 25%",
	}, {
		met:    func(g *state.GPU) bool { return n.MemoryMiB <= g.UsableMiB || g.Fault != "" },
		lack:   "has less than " + display.MiB(n.MemoryMiB) + " of usable memory",
		remedy: "use -m " + strconv.FormatInt(largest, 10) + "M or less",
	}, {
		met:    func(g *state.GPU) bool { return g.Fault == "" || g.Starting || f.Patient },
		remedy: "use fewer, and see gpurun --status",
	}}
}

// unfit says why the job could never have the GPU, or "".
func (f *Fit) unfit(g *state.GPU) string {
	for _, d := range f.demands() {
		if !d.met(g) {
			return d.describe(g)
		}
	}
	return ""
}

// Admit refuses a need that could never be met. With all, it first sets the
// count to as many GPUs as will do.
func (f *Fit) Admit(all bool) error {
	n := f.Need
	for _, g := range f.Known {
		if !slices.Contains(n.Force, g.Key()) {
			continue
		}
		if slices.Contains(n.Exclude, g.Key()) {
			return fmt.Errorf("GPU %s is both forced and excluded; take it out of --force or --exclude", g.Name())
		}
		// With a choice among the forced, it is enough that some will do.
		if cause := f.unfit(g); cause != "" && (len(n.Force) <= n.Num || g.Fault == "" && !g.MIG()) {
			return fmt.Errorf("--force: GPU %s %s; choose another", g.Name(), cause)
		}
	}
	if all {
		if !slices.ContainsFunc(f.Known, func(g *state.GPU) bool { return !g.MIG() && !g.Off }) {
			n.Num = 1
		}
		fit := len(slices.DeleteFunc(slices.Clone(f.Known), func(g *state.GPU) bool { return f.unfit(g) != "" }))
		n.Num = max(fit, 1)
		if f.capped() {
			n.Num = f.State.MaxGPUs(f.UID)
		}
	}
	left := slices.Clone(f.Known)
	if len(n.Force) >= n.Num {
		left = slices.DeleteFunc(left, func(g *state.GPU) bool { return !slices.Contains(n.Force, g.Key()) })
	}
	for _, d := range f.demands() {
		if !slices.ContainsFunc(left, func(g *state.GPU) bool { return !d.met(g) }) && len(left) >= n.Num {
			continue
		}
		before := slices.Clone(left)
		left = slices.DeleteFunc(left, func(g *state.GPU) bool { return !d.met(g) })
		if len(left) < n.Num {
			return f.shortage(d, before, len(left))
		}
	}
	if limit := f.State.MaxGPUs(f.UID); f.capped() {
		whom := "each user"
		if limit != f.State.MaxPerUser {
			whom = "you"
		}
		return fmt.Errorf("asked for %s, but the machine policy allows %s %d; use -n %d or fewer, or --preemptible",
			display.Count(n.Num, "GPU"), whom, limit, limit)
	}
	return nil
}

func (f *Fit) capped() bool {
	n, limit := f.Need, f.State.MaxGPUs(f.UID)
	return limit > 0 && n.Num > limit && !n.Preemptible && n.Parent == "" && len(n.Over) == 0
}

func (f *Fit) shortage(d demand, before []*state.GPU, left int) error {
	asked := "asked for " + display.Count(f.Need.Num, "GPU")
	if d.remedy == "" && left == 0 {
		if listed := f.State.PolicyGPUs; listed != nil {
			return fmt.Errorf("%s, but the pool is empty: this machine has none of the gpus in its policy (%s); "+
				"see gpurun --doctor", asked, display.Text(strings.Join(listed, ",")))
		}
		return fmt.Errorf("%s, but the pool is empty; see gpurun --doctor", asked)
	}
	if d.remedy == "" {
		return fmt.Errorf("%s, but the pool has %d; use -n %d or fewer", asked, left, left)
	}
	short := slices.DeleteFunc(before, d.met)
	return fmt.Errorf("%s, but %s will do: GPU %s %s; %s",
		asked, only(left), display.List(state.Names(short)), d.describe(short[0]), d.remedy)
}

func (d demand) describe(g *state.GPU) string {
	if d.lack == "" {
		return "is bad (" + display.Text(g.Fault) + ")"
	}
	return d.lack
}

func only(n int) string {
	if n == 0 {
		return "none"
	}
	return "only " + strconv.Itoa(n)
}

func (f *Fit) models() string {
	var models []string
	for _, g := range f.Known {
		if g.Model != "" && !slices.Contains(models, g.Model) {
			models = append(models, g.Model)
		}
	}
	if models == nil {
		return "without a driver no model is known, so leave it out"
	}
	return "choose from " + display.Text(strings.Join(models, ", "))
}
