package local

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

// A demand is one thing that a job asks of a GPU.
type demand struct {
	met    func(*state.GPU) bool
	lack   string // how a GPU falls short
	remedy string
}

const isBad = "is bad"

func (a *admission) demands() []demand {
	n := &a.need
	outsideLimits := "use fewer GPUs"
	switch {
	case n.Parent != "":
		outsideLimits = "use fewer, or queue an independent job with -d"
	case strings.HasPrefix(a.limiter, "CUDA"):
		outsideLimits = "use fewer, or unset it"
	}
	var largest int64
	for _, g := range a.known {
		largest = max(largest, g.UsableMiB)
	}
	return []demand{
		{func(g *state.GPU) bool { return !g.Off || n.Parent != "" || len(n.Over) > 0 }, "is not in the pool", ""},
		{func(g *state.GPU) bool { return n.Only == nil || slices.Contains(n.Only, g.Key()) }, "is ruled out by " + a.limiter, outsideLimits},
		{func(g *state.GPU) bool { return !slices.Contains(n.Exclude, g.Key()) }, "is excluded", "use fewer, or exclude fewer"},
		{func(g *state.GPU) bool { return (&state.Need{Model: n.Model}).Allows(g) },
			fmt.Sprintf("does not match --model %q", n.Model), a.models()},
		{func(g *state.GPU) bool { return !g.MIG() || n.Num == 1 }, "is a MIG instance, of which a job can use only one", "use -n 1"},
		{func(g *state.GPU) bool { return n.MemoryMiB == 0 || g.TotalMiB > 0 || g.Fault != "" },
			"does not tell its memory", "give -m as a percentage, such as 25%"},
		{func(g *state.GPU) bool { return n.MemoryMiB <= g.UsableMiB || g.Fault != "" },
			"has less than " + display.MiB(n.MemoryMiB) + " of usable memory", "use -m " + strconv.FormatInt(largest, 10) + "M or less"},
		{func(g *state.GPU) bool { return g.Fault == "" }, isBad, "use fewer, and see gpurun --status"},
	}
}

// unfit says why the job could never have the GPU, or "".
func (a *admission) unfit(g *state.GPU) string {
	for _, d := range a.demands() {
		if !d.met(g) {
			return d.describe(g)
		}
	}
	return ""
}

// count settles how many GPUs the job gets, and refuses a number that could never be met.
func (a *admission) count() error {
	n := &a.need
	if n.Num == AllGPUs {
		if !slices.ContainsFunc(a.known, func(g *state.GPU) bool { return !g.MIG() && !g.Off }) {
			n.Num = 1
		}
		fit := len(slices.DeleteFunc(slices.Clone(a.known), func(g *state.GPU) bool { return a.unfit(g) != "" }))
		if n.Num = max(fit, 1); a.capped() {
			n.Num = a.state.MaxPerUser
		}
	}
	left := slices.Clone(a.known)
	if len(n.Force) >= n.Num {
		left = slices.DeleteFunc(left, func(g *state.GPU) bool { return !slices.Contains(n.Force, g.Key()) })
	}
	for _, d := range a.demands() {
		if !slices.ContainsFunc(left, func(g *state.GPU) bool { return !d.met(g) }) && len(left) >= n.Num {
			continue
		}
		before := slices.Clone(left)
		if left = slices.DeleteFunc(left, func(g *state.GPU) bool { return !d.met(g) }); len(left) < n.Num {
			return a.shortage(d, before, len(left))
		}
	}
	if limit := a.state.MaxPerUser; a.capped() {
		return fmt.Errorf("asked for %s, but the machine policy allows each user %d; use -n %d or fewer, or --preemptible", display.Count(n.Num, "GPU"), limit, limit)
	}
	return nil
}

func (a *admission) capped() bool {
	n := &a.need
	return a.state.MaxPerUser > 0 && n.Num > a.state.MaxPerUser && !n.Preemptible && n.Parent == "" && len(n.Over) == 0
}

func (a *admission) shortage(d demand, before []*state.GPU, left int) error {
	asked := "asked for " + display.Count(a.need.Num, "GPU")
	if d.remedy == "" && left == 0 {
		if listed := a.state.PolicyGPUs; listed != nil {
			return fmt.Errorf("%s, but the pool is empty: this machine has none of the gpus in its policy (%s); see gpurun --doctor", asked, display.Text(strings.Join(listed, ",")))
		}
		return fmt.Errorf("%s, but the pool is empty; see gpurun --doctor", asked)
	}
	if d.remedy == "" {
		return fmt.Errorf("%s, but the pool has %d; use -n %d or fewer", asked, left, left)
	}
	short := slices.DeleteFunc(before, d.met)
	return fmt.Errorf("%s, but %s will do: GPU %s %s; %s", asked, only(left), display.List(state.Names(short)), d.describe(short[0]), d.remedy)
}

func (d demand) describe(g *state.GPU) string {
	if d.lack == isBad {
		return isBad + " (" + display.Text(g.Fault) + ")"
	}
	return d.lack
}

func only(n int) string {
	if n == 0 {
		return "none"
	}
	return "only " + strconv.Itoa(n)
}

func (a *admission) models() string {
	var models []string
	for _, g := range a.known {
		if g.Model != "" && !slices.Contains(models, g.Model) {
			models = append(models, g.Model)
		}
	}
	if models == nil {
		return "without a driver no model is known, so leave it out"
	}
	return "choose from " + display.Text(strings.Join(models, ", "))
}
