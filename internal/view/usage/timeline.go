package usage

import (
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
)

// Span is a time for which one user held one GPU.
type Span struct {
	Device string    `json:"device"`
	User   string    `json:"user"`
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	Job    string    `json:"job"`   // the first, if there are several
	Title  string    `json:"title"` // its name or command
	Jobs   int       `json:"jobs"`
	Live   bool      `json:"live"`

	HeldSeconds float64 `json:"held_seconds"` // less than its length if there are gaps between its jobs
}

// join takes in a brief job that follows closely. Once the span is wide enough to
// be seen, jobs that keep the GPU busy are kept apart from those that come now and then.
func (s *Span) join(start, end time.Time, grain time.Duration) bool {
	gap, length := start.Sub(s.To), s.To.Sub(s.From)
	if gap >= grain || length >= grain && (gap <= end.Sub(start)) != (2*s.HeldSeconds >= length.Seconds()) {
		return false
	}
	s.Jobs++
	if end.After(s.To) {
		s.HeldSeconds += min(end.Sub(start), end.Sub(s.To)).Seconds()
		s.To = end
	}
	return true
}

// Jobs shorter than this part of the period are joined, so that a sweep of
// thousands of runs gives no more spans than a chart could show.
const grains = 300

// Timeline lists who held which GPU, earliest first.
func (p Period) Timeline() []Span {
	type holder struct {
		device string
		uid    int
	}
	grain := p.To.Sub(p.From) / grains
	spans, joinable := []Span{}, map[holder]int{}
	for _, r := range slices.SortedStableFunc(p.jobs(), func(a, b history.Line) int { return began(a).Compare(began(b)) }) {
		start := began(r)
		length := p.overlap(start, r.Ended)
		if length == 0 {
			continue
		}
		if start.Before(p.From) {
			start = p.From
		}
		end, brief := start.Add(length), length < grain && r.State != Running
		for _, device := range r.GPUs {
			if i, found := joinable[holder{device, r.UID}]; found && brief && spans[i].join(start, end, grain) {
				continue
			}
			if brief {
				joinable[holder{device, r.UID}] = len(spans)
			}
			spans = append(spans, Span{
				Device: device, User: r.Owner(), From: start, To: end,
				Job: string(state.NewKey(r.ID, r.Run)), Title: title(r), Jobs: 1, Live: r.State == Running, HeldSeconds: length.Seconds(),
			})
		}
	}
	return spans
}

func title(r history.Line) string {
	text := display.Command(r.Command)
	if r.Name != "" {
		text = display.Text(r.Name)
	} else if r.Reservation {
		text = "reservation"
	}
	return display.Cut(text, 120)
}
