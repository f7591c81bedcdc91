package status

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/text/display"
)

// RenderJob gives all that is known of one job, a line for each fact. Nothing is
// cut or wrapped, so that its command and paths can be copied.
func (s Screen) RenderJob(j Job) string {
	s.Now = cmp.Or(s.Now, time.Now())
	var out strings.Builder
	fact := func(name, text string) {
		if text != "" {
			fmt.Fprintf(&out, "%s  %s\n", display.Bold.Paint(fmt.Sprintf("%-10s", name), s.Color), display.Text(text))
		}
	}
	fact("job", j.label())
	fact("name", j.Name)
	fact("user", j.User)
	fact("state", j.stateCell().Text)
	fact("why", display.OrZero(j.Reason))
	if j.Place != nil {
		fact("place", fmt.Sprintf("%d in line", *j.Place))
	}
	if j.PlaceReason != nil {
		fact("because", *j.PlaceReason)
	}
	if j.Sweep != nil {
		fact("runs", j.Sweep.progress())
	}
	fact("command", display.Command(j.Command))
	fact("directory", j.Dir)
	fact("values", strings.Join(j.params(), " "))
	fact("commit", display.Commit(display.OrZero(j.Commit), j.Dirty))
	fact("needs", display.Count(j.Num, "GPU")+j.hostNeeds())
	if len(j.devices()) > 0 || j.Parent != nil || j.Slurm != nil {
		fact("where", j.where())
	}
	fact("memory", j.memory())
	if j.Started != nil {
		fact("CPUs", j.cpus())
		fact("RAM", j.ram())
	}
	if j.Preemptible {
		fact("priority", fmt.Sprintf("%d, pre-emptible", j.Priority))
	} else {
		fact("priority", strconv.Itoa(j.Priority))
	}
	if j.PID != nil {
		fact("pid", strconv.Itoa(*j.PID))
	}
	fact("submitted", s.moment(&j.Submitted))
	fact("started", s.moment(j.Started))
	if j.ReservedFrom != nil {
		fact("from", s.moment(j.ReservedFrom))
	} else if j.ExpectedStart != nil {
		fact("starts", "about "+s.roughly(*j.ExpectedStart)+", a rough guess")
	}
	if j.TimeLimitSeconds != nil {
		fact("time limit", seconds(*j.TimeLimitSeconds))
	}
	fact("until", s.moment(j.ReservedUntil))
	fact("log", display.OrZero(j.Log))
	fact("output", display.OrZero(j.LastOutput))
	fact("warning", display.Changed(j.Changed))
	for _, flag := range j.Flags {
		fact("warning", flag)
	}
	return out.String()
}

func (j Job) memory() string {
	var parts []string
	if j.MemoryUsedMiB != nil {
		parts = append(parts, size(j.MemoryUsedMiB)+" used")
	}
	if promise := j.promise(); promise != "" {
		parts = append(parts, promise+" promised")
	}
	return strings.Join(parts, ", ")
}

func (s Screen) moment(t *time.Time) string {
	if t == nil || t.IsZero() {
		return ""
	}
	stamp := t.Local().Format(time.DateTime)
	if t.After(s.Now) {
		return stamp + " (in " + display.Duration(t.Sub(s.Now)) + ")"
	}
	return stamp + " (" + s.age(t) + " ago)"
}
