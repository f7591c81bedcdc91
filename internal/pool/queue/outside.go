package queue

import (
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
)

// chargeStrangers counts the time between two readings of a GPU against those
// who had the same process on it in both, with no claim.
func chargeStrangers(s *state.State, g *state.GPU, last state.Reading) {
	span, strangers := g.Sampled.Sub(last.Sampled), s.Strangers(g)
	for _, uid := range strangers {
		stayed := func(p *state.Process) bool {
			return p.UID == uid && !p.Claimed && slices.ContainsFunc(last.Processes, func(earlier *state.Process) bool {
				return earlier.PID == p.PID && earlier.UID == uid && !earlier.Claimed
			})
		}
		if span <= 0 || !slices.ContainsFunc(g.Processes, stayed) {
			continue
		}
		user := s.Enrol(uid, g.Sampled)
		if user.Outside == 0 || last.Sampled < user.OutsideSince {
			user.OutsideSince = last.Sampled
		}
		user.Outside += span / time.Duration(len(strangers))
		user.Used += state.Faded(1/float64(len(strangers)), span, 0)
	}
}

// recordOutside moves outside use from the state to where a reboot cannot take it.
func (tx *Tx) recordOutside() {
	const every = 10 * time.Minute
	for _, u := range tx.Users {
		if u.Outside <= 0 || tx.Now.Sub(u.OutsideSince) < every &&
			slices.ContainsFunc(tx.GPUs, func(g *state.GPU) bool { return slices.Contains(tx.Strangers(g), u.UID) }) {
			continue
		}
		use := unrecorded(u)
		u.Outside, u.OutsideSince = 0, 0
		tx.written = append(tx.written, func() {
			dir, err := tx.q.Lasting()
			use.User = display.LocalUser(use.UID)
			if err == nil {
				err = history.AppendOutside(dir, use)
			}
			if err != nil {
				tx.q.Warn("use outside gpurun is not recorded: " + err.Error())
			}
		})
	}
}

func unrecorded(u *state.User) history.Outside {
	return history.Outside{UID: u.UID, From: Wall(u.OutsideSince), To: Wall(u.At), GPUTime: u.Outside}
}

// OutsideUse lists the use outside gpurun that is on record, with what is still in the state.
func (q *Queue) OutsideUse(s *state.State) (all []history.Outside) {
	if dir, err := q.Lasting(); err == nil {
		all = history.ReadOutside(dir, time.Time{})
	}
	for _, u := range s.Users {
		if u.Outside > 0 {
			all = append(all, unrecorded(u))
		}
	}
	return all
}
