package queue

import (
	"errors"
	"strings"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/legacy"
	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
	"gpurun/lockfile"
)

// readLegacy takes the older scheduler's lock, after ours, and copies its
// claims into the state. The lock is kept until our own claims are mirrored.
func (tx *Tx) readLegacy() {
	var err error
	tx.legacy, err = legacy.Open(tx.q.Paths.Legacy, 50*time.Millisecond)
	if errors.Is(err, legacy.ErrBusy) {
		if tx.LegacyBusy == 0 || tx.LegacyBusy > tx.Now {
			tx.LegacyBusy = tx.Now
		}
		if tx.Now.Sub(tx.LegacyBusy) > time.Second {
			tx.warn((&lockfile.BusyError{Path: tx.q.Paths.Legacy, PID: proc.LockHolder(tx.q.Paths.Legacy)}).Error())
		}
		return
	}
	tx.LegacyBusy = 0
	if err != nil {
		tx.warn(err.Error())
		return // the claims that were last read stand
	}
	tx.LegacySize = min(tx.legacy.Size(), state.MaxGPUs)
	repool(tx.State)
	claims := tx.legacy.Claims()
	for _, g := range tx.GPUs {
		g.Legacy = nil
	}
	for _, claim := range claims {
		process := &state.Process{
			PID: claim.PID, UID: state.Unknown, MiB: state.Unknown, User: display.Cut(display.Text(claim.User), 64),
			Name: display.Command(display.Mask(claim.Command)),
		}
		if !claim.Started.IsZero() {
			process.Started = claim.Started.UnixMilli()
		}
		for _, g := range tx.GPUs {
			if g.Index == claim.Index {
				g.Legacy = process
			}
		}
	}
}

// ReleaseLegacy drops the older scheduler's claim on a GPU.
func (tx *Tx) ReleaseLegacy(g *state.GPU) {
	tx.legacy.Release(g.Index)
	g.Legacy = nil
}

func (tx *Tx) mirror() {
	if tx.legacy == nil || len(tx.Missing) > 0 {
		return
	}
	var mirrors []legacy.Mirror
	for _, j := range tx.Jobs {
		if len(j.GPUs) == 0 {
			continue
		}
		gpus := tx.Claimed(j)
		mirror := legacy.Mirror{Job: string(j.Key), Devices: strings.Join(state.Names(gpus), ",")}
		mirror.User, mirror.Command = display.LocalUser(j.UID), j.Describe().Command
		if j.Task != nil {
			mirror.PID, mirror.Started = j.Task.PID, time.UnixMilli(j.Task.Started)
		}
		for _, g := range gpus {
			mirror.Index = g.Index
			mirrors = append(mirrors, mirror)
		}
	}
	for _, g := range tx.GPUs {
		if g.Drain != nil {
			claim := legacy.Claim{Index: g.Index, User: g.Drain.User, Command: []string{"drained"}}
			mirrors = append(mirrors, legacy.Mirror{Claim: claim, Job: "none", Devices: g.Name()})
		}
	}
	tx.legacy.Mirror(mirrors)
}

func (tx *Tx) closeLegacy() {
	if err := tx.legacy.Close(); err != nil {
		tx.warn(err.Error())
	}
}
