// Package blame tells whether a sweep's failures are a card's fault or the script's.
//
// A card that fails every task at once is always the free one, so it would take
// nearly all the runs. It is blamed only on the evidence of this sweep: its runs keep
// failing at once there, while they get on elsewhere. Times arrive as values.
package blame

import (
	"slices"
	"sync"
	"time"

	"gpurun/internal/job"
)

const (
	inARow     = 3         // failures that make a card suspect
	firstTrial = time.Hour // after which a blamed card gets one more run, and then after twice as long
)

// Card is a GPU that a run has had.
type Card struct {
	Key, Name string
	MiB       int64
}

// Ledger is what one sweep has seen of its cards. Its runs may use it at the same time.
type Ledger struct {
	mu    sync.Mutex
	cards []*card
	runs  map[int64]*run // those that are under way, or have failed at once
}

type card struct {
	Card
	succeeded bool
	failures  []*failure // since its last success
	trials    int        // how often it has been set aside; 0 unless it is blamed
	until     time.Time
}

type run struct {
	on        []*card // nil between attempts
	since     time.Time
	starting  bool // it has those cards, but no task yet
	failures  []*failure
	succeeded bool
	moved     bool
}

// A failure is an attempt that has failed at once.
type failure struct {
	run    *run
	on     []*card
	class  string
	lasted time.Duration
}

// Expect notes that a run has been given cards. Others may fail before its task has started.
func (l *Ledger) Expect(number int64, cards []Card, now time.Time) { l.place(number, cards, now, true) }

// Begin notes that a run's task has started.
func (l *Ledger) Begin(number int64, cards []Card, now time.Time) { l.place(number, cards, now, false) }

func (l *Ledger) place(number int64, cards []Card, now time.Time, starting bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.runs == nil {
		l.runs = map[int64]*run{}
	}
	if l.runs[number] == nil {
		l.runs[number] = new(run)
	}
	r := l.runs[number]
	r.on, r.since, r.starting = nil, now, starting
	for _, c := range cards {
		i := slices.IndexFunc(l.cards, func(known *card) bool { return known.Key == c.Key })
		if i < 0 {
			i, l.cards = len(l.cards), append(l.cards, &card{Card: c})
		}
		r.on = append(r.on, l.cards[i])
	}
}

// End notes how that task has ended, and reports whether it has failed at once.
func (l *Ledger) End(number int64, o job.Outcome, now time.Time) (failedAtOnce bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.runs[number]
	if r == nil {
		return false
	}
	f := &failure{run: r, on: r.on, class: o.Class, lasted: now.Sub(r.since)}
	r.on, r.succeeded = nil, o.Succeeded()
	if !o.FailedAtOnce(f.lasted) {
		for _, c := range f.on {
			if r.succeeded {
				*c = card{Card: c.Card, succeeded: true}
			}
		}
		return false
	}
	r.failures = append(r.failures, f)
	for _, c := range f.on {
		// Where runs have succeeded, another error is that of the run's values.
		if !c.succeeded || f.class == job.GPUError {
			c.failures = append(c.failures, f)
		}
		if c.trials > 0 && !now.Before(c.until) {
			c.setAside(now)
		}
	}
	return true
}

// Forget is for a run that is over.
func (l *Ledger) Forget(number int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.runs, number)
}

func (c *card) setAside(now time.Time) {
	c.until = now.Add(firstTrial << min(c.trials, 10))
	c.trials++
}

// suspect leaves out a run that has failed elsewhere too, unless it has succeeded in the end.
func (c *card) suspect() bool {
	elsewhere := func(f *failure) bool { return !slices.Contains(f.on, c) }
	count := 0
	for i := len(c.failures) - 1; i >= 0 && count < inARow; i-- {
		if r := c.failures[i].run; r.succeeded || !slices.ContainsFunc(r.failures, elsewhere) {
			count++
		}
	}
	return count == inARow
}

// Evidence is how sure it is that runs get on elsewhere.
type Evidence int

// The degrees.
const (
	None    Evidence = iota
	Pending          // a run is under way there, and may yet fail in the same way
	Firm
)

// elsewhere looks at the cards that eligible picks. A run gets on if it succeeds, or long outlasts the failure.
func (l *Ledger) elsewhere(f *failure, now time.Time, eligible func(*card) bool) Evidence {
	sound := func(c *card) bool { return len(c.failures) == 0 && !slices.Contains(f.on, c) && eligible(c) }
	if slices.ContainsFunc(l.cards, func(c *card) bool { return sound(c) && c.succeeded }) {
		return Firm
	}
	evidence, enough := None, min(3*f.lasted+2*time.Second, job.AtOnce)
	for _, r := range l.runs {
		gaveUp := r.starting && now.Sub(r.since) >= job.AtOnce // it may have gone back to the queue
		if gaveUp || !slices.ContainsFunc(r.on, sound) {
			continue
		}
		if !r.starting && now.Sub(r.since) >= enough {
			return Firm
		}
		evidence = Pending
	}
	return evidence
}

// Move tells whether a run that has just failed at once was lost to its card: to a GPU error, or
// for lack of the memory that another card has. If that is Firm, it is to run again, apart from these.
func (l *Ledger) Move(number int64, now time.Time) (evidence Evidence, apartFrom []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.runs[number]
	last := r.failures[len(r.failures)-1]
	ruledOut := func(c *card) bool {
		return slices.ContainsFunc(r.failures, func(f *failure) bool {
			noLarger := f.class == job.OutOfGPUMemory && slices.ContainsFunc(f.on, func(on *card) bool {
				return c.MiB <= on.MiB
			})
			return noLarger || slices.Contains(f.on, c)
		})
	}
	onProvenCards := !slices.ContainsFunc(last.on, func(c *card) bool { return !c.succeeded })
	followsTheRun := r.moved && onProvenCards
	mayBeCard := last.class == job.OutOfGPUMemory || last.class == job.GPUError && !followsTheRun
	if !mayBeCard {
		return None, nil
	}
	evidence = l.elsewhere(last, now, func(c *card) bool { return !ruledOut(c) })
	r.moved = r.moved || evidence == Firm
	for _, c := range l.cards {
		if ruledOut(c) {
			apartFrom = append(apartFrom, c.Key)
		}
	}
	return evidence, apartFrom
}

// Finding is what the sweep is to do about its cards.
type Finding struct {
	FailedOn []string // by key, the worst last: a run is to take another if one is free
	SetAside []string // by key: no run is to take these
	Blamed   []Blamed
}

// Blamed is a card that has been shown to be at fault.
type Blamed struct {
	Card
	Class string // of its latest failure
}

// Review blames the cards that deserve it by now, and clears those that no longer do.
func (l *Ledger) Review(now time.Time) (found Finding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	failing := slices.DeleteFunc(slices.Clone(l.cards), func(c *card) bool { return len(c.failures) == 0 })
	slices.SortStableFunc(failing, func(a, b *card) int { return len(a.failures) - len(b.failures) })
	for _, c := range failing {
		found.FailedOn = append(found.FailedOn, c.Key)
		if !c.suspect() {
			c.trials, c.until = 0, time.Time{}
			continue
		}
		last := c.failures[len(c.failures)-1]
		evidence := l.elsewhere(last, now, func(*card) bool { return true })
		if evidence == Firm && c.trials == 0 {
			c.setAside(now)
		}
		if c.trials > 0 {
			found.Blamed = append(found.Blamed, Blamed{c.Card, last.class})
		}
		if now.Before(c.until) || c.trials == 0 && evidence == Pending {
			found.SetAside = append(found.SetAside, c.Key)
		}
	}
	return found
}
