package queue

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/sys/proc"
)

// rebuildTime is a little longer than running jobs take to notice that the
// directory has gone.
const rebuildTime = 2500 * time.Millisecond

func (tx *Tx) load(stored *state.Stored) error {
	q := tx.q
	tx.Now = Now()
	if err := q.reopen(); err != nil {
		return err
	}
	if q.boot == "" {
		q.boot = proc.BootID()
	}
	err := stored.Damage
	tx.State = stored.State
	var newer *state.NewerError
	switch {
	case errors.As(err, &newer):
		return fmt.Errorf("cannot use %s: %w", q.dir.Path(stateName), err)
	case q.past == nil && (err != nil || tx.State == nil || tx.fromEarlierBoot()):
		return errNoPast
	case err != nil:
		aside, _ := q.dir.SetAside(stateName) // if it stays, it is written over
		tx.warn(fmt.Sprintf("the state was damaged (%v) and is kept as %s; jobs put themselves back", err, aside))
		tx.begin()
	case tx.State == nil || tx.fromEarlierBoot():
		tx.begin()
	}
	if latest := tx.Now.Add(rebuildTime); q.rebuilt {
		tx.Quiet = latest
	} else if tx.Quiet > latest {
		tx.Quiet = 0 // no gpurun wrote that
	}
	return nil
}

// fromEarlierBoot also asks the leases, since a container may have a boot id of its own.
func (tx *Tx) fromEarlierBoot() bool {
	alive := func(j *state.Job) bool { return tx.q.inspect(j.Key).held }
	return tx.Boot != tx.q.boot && !slices.ContainsFunc(tx.Jobs, alive)
}

// begin starts a new state, and calls in the jobs that it should have had.
func (tx *Tx) begin() {
	q := tx.q
	tx.begun = true
	tx.State = &state.State{
		Version: state.Version, Boot: q.boot, LastID: q.lastID(), Declared: q.declared(), Users: q.past.Users,
	}
	for _, key := range tx.sweepDirectory() {
		id, _ := key.Split()
		tx.KnowID(id)
		if tx.q.inspect(key).marked(holding) {
			tx.Missing = append(tx.Missing, key)
		}
		tx.Ring(key)
	}
	if len(tx.Missing) > 0 && len(tx.warnings) == 0 {
		tx.warn(tx.q.dir.Path(stateName) + " was lost; jobs put themselves back")
	}
}

// sweepDirectory removes what dead jobs have left, and lists the live ones that
// are not in the state.
func (tx *Tx) sweepDirectory() (live []state.Key) {
	names, _ := tx.q.dir.Names() // with none, there is nothing to do
	known := make(map[state.Key]bool, len(tx.Jobs))
	for _, j := range tx.Jobs {
		known[j.Key] = true
	}
	for _, key := range tx.removed {
		known[key] = true
	}
	for _, name := range names {
		stem, isLease := strings.CutSuffix(name, leaseSuffix)
		if !isLease {
			stem = strings.TrimSuffix(name, bellSuffix)
		}
		key := state.Key(stem)
		if stem == name || !key.Valid() || known[key] {
			continue
		}
		known[key] = true
		if tx.q.inspect(key).dead() {
			tx.q.removeFiles(key)
		} else {
			live = append(live, key)
		}
	}
	return live
}
