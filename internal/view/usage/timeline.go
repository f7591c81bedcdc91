package usage

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"
	"unique"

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

// A tenure is the little that a timeline needs of a job, since there may be 100,000.
type tenure struct {
	began   int64 // Unix nanoseconds
	length  time.Duration
	id, run int64
	uid     int
	user    unique.Handle[string]
	devices unique.Handle[string] // with spaces between them
	live    bool
}

// tenures lists the jobs that held GPUs in the period, earliest first.
func (p Period) tenures() (all []tenure) {
	for r := range p.jobs() {
		if length := p.overlap(began(r), r.Ended); length > 0 && len(r.GPUs) > 0 {
			all = append(all, tenure{
				began: began(r).UnixNano(), length: length, id: r.ID, run: r.Run, uid: r.UID,
				user: unique.Make(r.Owner()), devices: unique.Make(strings.Join(r.GPUs, " ")), live: r.State == Running,
			})
		}
	}
	slices.SortStableFunc(all, func(a, b tenure) int { return cmp.Compare(a.began, b.began) })
	return all
}

// A Finder gives some of a period's ended jobs again, with their names and commands.
type Finder func(wanted func(id, run int64) bool) iter.Seq[history.Line]

// Timeline lists who held which GPU, earliest first. Few jobs give a span its title, so Ended need have no words.
func (p Period) Timeline(find Finder) []Span {
	spans, titles := p.spans(), map[key]string{}
	keyOfSpan := func(s Span) key {
		id, run := state.Key(s.Job).Split()
		return key{id, run}
	}
	for _, s := range spans {
		titles[keyOfSpan(s)] = ""
	}
	wanted := func(id, run int64) bool {
		_, found := titles[key{id, run}]
		return found
	}
	for r := range find(wanted) {
		titles[keyOf(r)] = title(r)
	}
	for _, r := range p.Live {
		titles[keyOf(r)] = title(r)
	}
	for i, s := range spans {
		spans[i].Title = titles[keyOfSpan(s)]
	}
	return spans
}

func (p Period) spans() []Span {
	type holder struct {
		device string
		uid    int
	}
	grain := p.To.Sub(p.From) / grains
	spans, joinable := []Span{}, map[holder]int{}
	for _, t := range p.tenures() {
		start := time.Unix(0, t.began).In(p.From.Location())
		if start.Before(p.From) {
			start = p.From
		}
		end, brief := start.Add(t.length), t.length < grain && !t.live
		for device := range strings.FieldsSeq(t.devices.Value()) {
			if i, found := joinable[holder{device, t.uid}]; found && brief && spans[i].join(start, end, grain) {
				continue
			}
			if brief {
				joinable[holder{device, t.uid}] = len(spans)
			}
			spans = append(spans, Span{
				Device: device, User: t.user.Value(), From: start, To: end,
				Job: string(state.NewKey(t.id, t.run)), Jobs: 1, Live: t.live, HeldSeconds: t.length.Seconds(),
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
