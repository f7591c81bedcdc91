package history

import (
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// quickDecode reads a line that is laid out just as encode does it and has no
// escapes, which nearly all are. It fails on any other.
func quickDecode(line string) (r Record, ok bool) {
	var d decoder
	if d.rest, ok = strings.CutPrefix(line, linePrefix); !ok || !utf8.ValidString(line) {
		return r, false
	}
	r.ID, r.Run, r.UID = d.integer("id"), d.integer("run"), int(d.integer("uid"))
	r.Ended, r.State, r.Name = d.time("ended"), d.text("state"), d.text("name")
	r.Command, r.Dir = d.list("command"), d.text("dir")
	r.Num, r.GPUs = int(d.integer("num")), d.list("gpus")
	r.Priority, r.PID = int(d.integer("priority")), int(d.integer("pid"))
	r.Submitted, r.Started, r.Ran = d.time("submitted"), d.time("started"), time.Duration(d.integer("ran_ns"))
	if d.next("exit_code") {
		r.ExitCode = new(int(d.integer("exit_code")))
	}
	r.Reason, r.Attempts = d.text("reason"), int(d.integer("attempts"))
	r.Runs, r.RunsFailed = d.integer("runs"), d.integer("runs_failed")
	r.Reservation, r.Nested, r.SlurmID = d.take(`,"reservation":true`), d.take(`,"nested":true`), d.text("slurm_id")
	if d.next("peak_mib") {
		r.PeakMiB = new(d.integer("peak_mib"))
	}
	r.MeanUtilization, r.EnergyJoules = d.float("mean_utilization"), d.float("energy_joules")
	r.Idle = time.Duration(d.integer("idle_ns"))
	if share := d.float("share"); share != nil {
		r.Share = *share
	}
	return r, !d.failed && d.rest == "}"
}

// decoder's field methods give the zero value if that field does not come next.
type decoder struct {
	rest   string
	failed bool
}

func (d *decoder) require(ok bool) { d.failed = d.failed || !ok }

func (d *decoder) take(prefix string) (ok bool) {
	d.rest, ok = strings.CutPrefix(d.rest, prefix)
	return ok
}

func (d *decoder) next(name string) bool {
	ahead := *d
	return ahead.key(name)
}

func (d *decoder) key(name string) bool {
	ahead := *d
	if !ahead.take(`,"`) || !ahead.take(name) || !ahead.take(`":`) {
		return false
	}
	*d = ahead
	return true
}

func (d *decoder) digits() string {
	end := 0
	for end < len(d.rest) && '0' <= d.rest[end] && d.rest[end] <= '9' {
		end++
	}
	d.require(end > 0)
	digits := d.rest[:end]
	d.rest = d.rest[end:]
	return digits
}

func (d *decoder) number() string {
	start := d.rest
	d.take("-")
	whole := d.digits()
	d.require(len(whole) == 1 || !strings.HasPrefix(whole, "0"))
	if d.take(".") {
		d.digits()
	}
	return start[:len(start)-len(d.rest)]
}

func (d *decoder) integer(name string) int64 {
	if !d.key(name) {
		return 0
	}
	value, err := strconv.ParseInt(d.number(), 10, 64)
	d.require(err == nil)
	return value
}

func (d *decoder) float(name string) *float64 {
	if !d.key(name) {
		return nil
	}
	value, err := strconv.ParseFloat(d.number(), 64)
	d.require(err == nil)
	return &value
}

func (d *decoder) quoted() (text string) {
	var closed bool
	d.require(d.take(`"`))
	text, d.rest, closed = strings.Cut(d.rest, `"`)
	d.require(closed && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == '\\' }))
	return text
}

func (d *decoder) text(name string) string {
	if !d.key(name) {
		return ""
	}
	return d.quoted()
}

func (d *decoder) time(name string) (at time.Time) {
	if d.key(name) {
		d.require(at.UnmarshalText([]byte(d.quoted())) == nil)
	}
	return at
}

func (d *decoder) list(name string) (words []string) {
	if !d.key(name) {
		return nil
	}
	for more := d.take("["); more; more = d.take(",") {
		words = append(words, d.quoted())
	}
	d.require(len(words) > 0 && d.take("]"))
	return words
}
