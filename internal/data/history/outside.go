package history

import (
	"bytes"
	"errors"
	"os"
	"time"

	"gpurun/internal/sys/shareddir"
	"gpurun/internal/sys/wire"
)

// Use outside gpurun has two files of its own, so that a line of the history stays a job.
const (
	outsideName, olderOutsideName = "outside.jsonl", "outside.1.jsonl"
	outsideBytes                  = 8 << 20
)

// Outside is GPU time that samples have seen a user take outside gpurun.
type Outside struct {
	UID      int
	User     string // for when the account is gone
	From, To time.Time
	GPUTime  time.Duration
	unknown  wire.Unknown
}

// Fields implements wire.Object.
func (o *Outside) Fields(c *wire.Codec) *wire.Unknown {
	wire.RequiredInt(c, "uid", &o.UID)
	wire.String(c, "user", &o.User)
	wire.Time(c, "from", &o.From)
	wire.Time(c, "to", &o.To)
	wire.Int(c, "gpu_ns", &o.GPUTime)
	return &o.unknown
}

// AppendOutside adds a stretch of outside use.
func AppendOutside(dir *shareddir.Dir, o Outside) error {
	file, size, err := open(dir, outsideName, os.O_RDWR|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return err
	}
	var line []byte
	if endsTorn(file, size) {
		line = append(line, '\n')
	}
	_, err = file.Write(append(wire.Marshal(line, &o), '\n'))
	if err == nil && size >= outsideBytes {
		err = dir.Rename(outsideName, olderOutsideName)
	}
	return errors.Join(err, file.Close())
}

// ReadOutside lists the stretches that ended at since or later, as far as they can be read.
func ReadOutside(dir *shareddir.Dir, since time.Time) (all []Outside) {
	for _, name := range []string{olderOutsideName, outsideName} {
		data, _ := dir.ReadFile(name, 2*outsideBytes) // most machines have none
		for line := range bytes.Lines(data) {
			var o Outside
			if wire.Unmarshal(string(line), &o) == nil && o.GPUTime > 0 && o.To.After(o.From) && !o.To.Before(since) {
				all = append(all, o)
			}
		}
	}
	return all
}
