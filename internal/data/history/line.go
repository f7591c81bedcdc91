package history

import (
	"bytes"
	"encoding/json"

	"gpurun/internal/sys/wire"
)

const (
	version    = 1
	lineOpener = `{"version":`
	linePrefix = lineOpener + "1"

	// maxID is the largest id that every JSON reader holds exactly.
	maxID = 1 << 53
)

// storedRecord is a line of the history.
type storedRecord struct {
	Version int `json:"version"`
	Line
	unknown wire.Unknown
}

// Fields starts with those of head.
func (r *storedRecord) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "version", &r.Version)
	wire.RequiredInt(c, "id", &r.ID)
	wire.RequiredInt(c, "run", &r.Run)
	wire.RequiredInt(c, "uid", &r.UID)
	wire.Time(c, "ended", &r.Ended)
	wire.String(c, "state", &r.State)
	wire.String(c, "name", &r.Name)
	wire.Strings(c, "command", &r.Command)
	wire.String(c, "dir", &r.Dir)
	wire.Int(c, "num", &r.Num)
	wire.Strings(c, "gpus", &r.GPUs)
	wire.Int(c, "priority", &r.Priority)
	wire.Int(c, "pid", &r.PID)
	wire.Time(c, "submitted", &r.Submitted)
	wire.Time(c, "started", &r.Started)
	wire.Int(c, "ran_ns", &r.Ran)
	wire.OptionalInt(c, "exit_code", &r.ExitCode)
	wire.String(c, "reason", &r.Reason)
	wire.Int(c, "attempts", &r.Attempts)
	wire.Int(c, "runs", &r.Runs)
	wire.Int(c, "runs_failed", &r.RunsFailed)
	wire.Bool(c, "reservation", &r.Reservation)
	wire.Bool(c, "nested", &r.Nested)
	wire.Bool(c, "preemptible", &r.Preemptible)
	wire.String(c, "slurm_id", &r.SlurmID)
	wire.Strings(c, "params", &r.Params)
	wire.String(c, "commit", &r.Commit)
	wire.OptionalBool(c, "dirty", &r.Dirty)
	wire.String(c, "edits", &r.Edits)
	wire.Strings(c, "changed", &r.Changed)
	wire.Int(c, "cpus", &r.CPUs)
	wire.Int(c, "ram_mib", &r.RAMMiB)
	wire.Int(c, "peak_ram_mib", &r.PeakRAMMiB)
	wire.String(c, "user", &r.User)
	wire.OptionalInt(c, "peak_mib", &r.PeakMiB)
	wire.OptionalFloat(c, "mean_utilization", &r.MeanUtilization)
	wire.OptionalFloat(c, "energy_joules", &r.EnergyJoules)
	wire.Int(c, "idle_ns", &r.Idle)
	wire.Float(c, "share", &r.Share)
	wire.Bool(c, "masked", &r.Masked)
	wire.String(c, "cause_class", &r.CauseClass)
	wire.Strings(c, "suspects", &r.Suspects)
	return &r.unknown
}

func encode(buffer []byte, r Line) []byte {
	r = r.Withheld()
	for _, text := range []*string{&r.State, &r.Name, &r.Dir, &r.Reason, &r.SlurmID} {
		*text = clip(*text, maxTextBytes)
	}
	r.Command, r.GPUs, r.Changed = clipList(r.Command), clipList(r.GPUs), clipList(r.Changed)
	return append(wire.Marshal(buffer, &storedRecord{Version: version, Line: r}), '\n')
}

func decode(line []byte) (Line, bool) {
	r, ok := decodeUnmasked(line)
	return r.Withheld().remasked(), ok
}

func decodeWordless(line []byte) (Line, bool) {
	r, ok := decodeUnmasked(line)
	return r.wordless(), ok
}

// decodeUnmasked is for the two above alone.
func decodeUnmasked(line []byte) (Line, bool) {
	var r storedRecord
	err := wire.Unmarshal(string(line), &r)
	return r.Line, err == nil && r.Version == version && r.ID > 0 && r.ID <= maxID
}

// dropTornStart rescues a line that landed right behind a torn one. An appender
// looks for a torn end first, but one can appear between its look and its write.
func dropTornStart(line []byte) []byte {
	if len(line) == 0 || !bytes.Contains(line[1:], []byte(lineOpener)) || json.Valid(line) {
		return line
	}
	return line[bytes.LastIndex(line, []byte(lineOpener)):]
}
