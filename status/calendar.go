package status

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/text/display"
)

// bookingTable lists the reservations that have yet to begin, the earliest first.
func (s Screen) bookingTable(jobs []Job) string {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(job Job) bool { return job.ReservedFrom == nil })
	slices.SortStableFunc(jobs, func(a, b Job) int { return a.ReservedFrom.Compare(*b.ReservedFrom) })
	table := s.table(
		display.Column{Title: "JOB"}, display.Column{Title: "USER", Min: 8}, display.Column{Title: "GPUS", Right: true},
		display.Column{Title: "BOOKED FROM"}, display.Column{Title: "FOR"}, display.Column{Title: "NAME", Min: 12},
	)
	shown := min(len(jobs), maxQueueRows)
	for _, job := range jobs[:shown] {
		length := unknown
		if job.TimeLimitSeconds != nil {
			length = seconds(*job.TimeLimitSeconds)
		}
		from := display.Clock(*job.ReservedFrom, s.Now)
		table.Add(job.label(), job.User, strconv.Itoa(job.Num), from, length, cmp.Or(job.Name, none))
	}
	if more := len(jobs) - shown; more > 0 {
		return table.String() + s.paragraph("and "+display.Count(more, "later booking")+"; --json has them all",
			display.Plain)
	}
	return table.String()
}

// drainNotes gives a line to each drain that has yet to begin.
func (s Screen) drainNotes(drains []Drain) string {
	var out strings.Builder
	shown := min(len(drains), maxQueueRows)
	for _, drain := range drains[:shown] {
		line := "GPU " + display.List(drain.Devices) + " is to be drained by " + drain.User
		if len(drain.Devices) > 1 {
			line = "GPUs " + display.List(drain.Devices) + " are to be drained by " + drain.User
		}
		if drain.Reason != nil {
			line += " (" + *drain.Reason + ")"
		}
		out.WriteString(s.paragraph(line+" from "+display.Clock(drain.From, s.Now)+".", display.Yellow))
	}
	if more := len(drains) - shown; more > 0 {
		out.WriteString(s.paragraph("and "+display.Count(more, "later drain"), display.Plain))
	}
	return out.String()
}
