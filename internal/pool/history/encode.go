package history

import (
	"math"
	"strconv"
	"time"
	"unicode/utf8"
)

const (
	version    = 1
	lineOpener = `{"version":`
	linePrefix = lineOpener + "1"
)

// encode writes what encoding/json would, by hand: that package's first use
// costs more than a short job does. The leading fields are those of head.
func encode(buffer []byte, r Record) []byte {
	e := encoder{append(buffer, linePrefix...)}
	e.integer("id", r.ID)
	e.integer("run", r.Run)
	e.integer("uid", int64(r.UID))
	e.time("ended", r.Ended)
	e.key("state")
	e.quote(clip(r.State, maxTextBytes))
	e.text("name", r.Name)
	e.list("command", r.Command)
	e.text("dir", r.Dir)
	e.nonZero("num", int64(r.Num))
	e.list("gpus", r.GPUs)
	e.nonZero("priority", int64(r.Priority))
	e.nonZero("pid", int64(r.PID))
	e.time("submitted", r.Submitted)
	e.time("started", r.Started)
	e.nonZero("ran_ns", int64(r.Ran))
	if r.ExitCode != nil {
		e.integer("exit_code", int64(*r.ExitCode))
	}
	e.text("reason", r.Reason)
	e.nonZero("attempts", int64(r.Attempts))
	e.nonZero("runs", r.Runs)
	e.nonZero("runs_failed", r.RunsFailed)
	e.flag("reservation", r.Reservation)
	e.flag("nested", r.Nested)
	e.text("slurm_id", r.SlurmID)
	if r.PeakMiB != nil {
		e.integer("peak_mib", *r.PeakMiB)
	}
	e.float("mean_utilization", r.MeanUtilization)
	e.float("energy_joules", r.EnergyJoules)
	e.nonZero("idle_ns", int64(r.Idle))
	if r.Share != 0 {
		e.float("share", &r.Share)
	}
	return append(e.out, "}\n"...)
}

type encoder struct{ out []byte }

func (e *encoder) key(name string) {
	e.out = append(append(append(e.out, `,"`...), name...), `":`...)
}

func (e *encoder) integer(name string, value int64) {
	e.key(name)
	e.out = strconv.AppendInt(e.out, value, 10)
}

func (e *encoder) nonZero(name string, value int64) {
	if value != 0 {
		e.integer(name, value)
	}
}

func (e *encoder) float(name string, value *float64) {
	if value != nil && !math.IsNaN(*value) && !math.IsInf(*value, 0) {
		e.key(name)
		e.out = strconv.AppendFloat(e.out, *value, 'f', -1, 64)
	}
}

func (e *encoder) flag(name string, set bool) {
	if set {
		e.key(name)
		e.out = append(e.out, "true"...)
	}
}

// time writes UTC, which spares loading the local zone.
func (e *encoder) time(name string, at time.Time) {
	if at = at.UTC(); !at.IsZero() && at.Year() >= 0 && at.Year() <= 9999 {
		e.key(name)
		e.out = append(at.AppendFormat(append(e.out, '"'), time.RFC3339Nano), '"')
	}
}

func (e *encoder) text(name, value string) {
	if value != "" {
		e.key(name)
		e.quote(clip(value, maxTextBytes))
	}
}

func (e *encoder) list(name string, words []string) {
	if len(words) == 0 {
		return
	}
	e.key(name)
	separator := byte('[')
	for _, word := range clipList(words) {
		e.out = append(e.out, separator)
		e.quote(word)
		separator = ','
	}
	e.out = append(e.out, ']')
}

func (e *encoder) quote(text string) {
	const hex = "0123456789abcdef"
	e.out = append(e.out, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			e.out = append(e.out, '\\', byte(r))
		case r < ' ':
			e.out = append(e.out, '\\', 'u', '0', '0', hex[r>>4], hex[r&0xf])
		default:
			e.out = utf8.AppendRune(e.out, r)
		}
	}
	e.out = append(e.out, '"')
}
