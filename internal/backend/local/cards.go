package local

import (
	"fmt"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/job/blame"
)

// This file keeps a job, and a sweep's runs, away from the cards on which they fail.

// misfortune is what a job's earlier attempts have shown of its cards.
type misfortune struct {
	ledger    *blame.Ledger // its sweep's, or nil
	failedOn  []string      // by key, the latest last
	apartFrom []string      // by key
	suspects  []string      // by name, for the history
}

func (a *attempt) expectCards() {
	if a.ledger != nil {
		a.ledger.Expect(a.home.run, a.cards(), time.Now())
	}
}

func (a *attempt) noteCards() {
	if a.ledger != nil {
		a.ledger.Begin(a.home.run, a.cards(), a.began)
	}
}

func (a *attempt) cards() (cards []blame.Card) {
	for _, g := range a.gpus {
		card := blame.Card{Key: g.Key(), Name: g.Name(), MiB: g.UsableMiB}
		if a.Spec.Shares() {
			card.MiB = 0 // its share would be no larger elsewhere
		}
		cards = append(cards, card)
	}
	return cards
}

// judgeCards tells the machine that the task is gone, once it is known whether its cards were at fault.
func (a *attempt) judgeCards(gone job.Gone) {
	o := gone.Outcome
	if gone.Stopped || gone.Cramped || a.report.Refusal != "" {
		o = job.Outcome{Cause: job.Cancelled} // which says nothing of the cards
	}
	if o.NeedsLog() {
		for _, g := range a.gpus {
			a.failedOn = append(slices.DeleteFunc(a.failedOn, func(key string) bool { return key == g.Key() }), g.Key())
			if o.Class == job.GPUError && o.FailedAtOnce(time.Since(a.began)) && !slices.Contains(a.suspects, g.Name()) {
				a.suspects = append(a.suspects, g.Name())
			}
		}
	}
	failedAtOnce := a.ledger != nil && a.ledger.End(a.home.run, o, time.Now())
	if failedAtOnce {
		a.awaitEvidence(gone)
	} else {
		a.Send(gone)
	}
}

// awaitEvidence holds no GPU while the sweep's other runs show whether they fail too.
func (a *attempt) awaitEvidence(gone job.Gone) {
	evidence, apartFrom := a.ledger.Move(a.home.run, time.Now())
	switch {
	case a.Phase == job.Stopping:
	case evidence == blame.Pending:
		a.release()
		a.After(100*time.Millisecond, func() { a.awaitEvidence(gone) })
		return
	case evidence == blame.Firm:
		gone.Misplaced, a.apartFrom = true, apartFrom
	}
	a.Send(gone)
}

// steer sets which cards a job that waits again is to avoid.
func (m *misfortune) steer(need *state.Need) {
	var found blame.Finding
	if m.ledger != nil {
		found = m.ledger.Review(time.Now())
	}
	need.FailedOn, need.SetAside = slices.Concat(found.FailedOn, m.failedOn), slices.Concat(found.SetAside, m.apartFrom)
}

// reviewCards brings the sweep's entry in line with its ledger, and says which cards are newly blamed.
func (s *sweeper) reviewCards() {
	found := s.cards.Review(time.Now())
	for _, card := range found.Blamed {
		if !slices.ContainsFunc(s.found.Blamed, func(known blame.Blamed) bool { return known.Key == card.Key }) {
			s.Console.Say(fmt.Sprintf("warning: the sweep stops using GPU %s: %s", card.Name, symptom(card)))
		}
	}
	changed := !slices.Equal(found.SetAside, s.found.SetAside) || !slices.Equal(found.Blamed, s.found.Blamed) ||
		!slices.Equal(found.FailedOn, s.found.FailedOn)
	s.found, s.tally.Suspects = found, nil
	for _, card := range found.Blamed {
		if card.Class != job.OutOfGPUMemory {
			s.tally.Suspects = append(s.tally.Suspects, card.Name)
		}
	}
	if changed && s.Phase < job.Ended {
		s.member.Sync()
	}
}

func (s *sweeper) correctCards(entry *state.Job) {
	found := s.cards.Review(time.Now()) // a run may have failed since the sweep last looked
	entry.FailedOn, entry.SetAside, entry.Sweep.Suspects = found.FailedOn, found.SetAside, s.tally.Suspects
}

func symptom(card blame.Blamed) string {
	switch card.Class {
	case job.OutOfGPUMemory:
		return "runs keep running out of memory there, but not on other GPUs"
	case job.GPUError:
		return "runs keep failing at once there with a GPU error, but not on other GPUs"
	}
	return "runs keep failing at once there, but not on other GPUs"
}

// summarizeCards is for the sweep's closing lines.
func (s *sweeper) summarizeCards() {
	s.reviewCards()
	for _, name := range s.tally.Suspects {
		s.Console.Say(history.SuspectAdvice(name))
	}
}
