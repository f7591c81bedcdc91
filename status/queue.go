package status

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/text/display"
)

const maxQueueRows = 20

// inLine gives the waiting jobs by place, and those that have none last.
func inLine(jobs []Job) []*Job {
	var line []*Job
	for i := range jobs {
		if jobs[i].State == "waiting" && jobs[i].ReservedFrom == nil {
			line = append(line, &jobs[i])
		}
	}
	place := func(job *Job) int { return *cmp.Or(job.Place, new(math.MaxInt)) }
	slices.SortStableFunc(line, func(a, b *Job) int { return cmp.Compare(place(a), place(b)) })
	return line
}

func (s Screen) queueTable(jobs []Job) string {
	line := inLine(jobs)
	shown := min(len(line), maxQueueRows)
	table := s.table(
		display.Column{Title: "JOB"}, display.Column{Title: "USER", Min: 8}, display.Column{Title: "NEEDS", Min: 10},
		display.Column{Title: "WAITED", Optional: true}, display.Column{Title: "STARTS"},
		display.Column{Title: "WHY", Min: 12, Keep: 32},
		display.Column{Title: "COMMAND", Min: 12, Keep: 20},
	)
	for _, job := range line[:shown] {
		needs, starts := strconv.Itoa(job.Num), unknown
		if promise := job.promise(); promise != "" {
			needs += " x " + promise
		}
		if job.ExpectedStart != nil {
			starts = "~" + s.roughly(*job.ExpectedStart)
		}
		table.Add(job.label(), job.User, needs+job.hostNeeds(), s.age(&job.Submitted), starts,
			cmp.Or(display.OrZero(job.Reason), none), s.title(job))
	}
	return table.String() + table.LeftOut() + s.folded(line[shown:])
}

// folded counts the jobs that the table has no room for, by user.
func (s Screen) folded(jobs []*Job) string {
	if len(jobs) == 0 {
		return ""
	}
	counts := map[string]int{}
	for _, job := range jobs {
		counts[job.User]++
	}
	users := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
	for i, user := range users {
		users[i] = fmt.Sprintf("%s %d", user, counts[user])
	}
	return s.paragraph(fmt.Sprintf("and %d more: %s", len(jobs), strings.Join(users, ", ")), display.Plain)
}
