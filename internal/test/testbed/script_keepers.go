package testbed

import (
	"fmt"
	"os"
	"strings"
	"time"

	"gpurun/internal/pool/record"
)

// orphan kills a task's keeper and its supervisor, so that neither can take the other's place.
func (s *script) orphan(args []string) {
	suffix := strings.Join(args, "") + ".pid"
	doomed := []string{"keeper" + suffix}
	s.pid(doomed[0]) // which is written last
	if _, err := os.Stat(s.bed.Path("supervisor" + suffix)); err == nil {
		s.signal([]string{"STOP", doomed[0]})
		s.await([]string{"stopped", doomed[0]})
		doomed = []string{"supervisor" + suffix, doomed[0]}
	}
	for _, target := range doomed {
		s.signal([]string{"KILL", target})
		s.await([]string{"gone", target})
	}
}

// awaitRecorded waits until a job's record has so much running time.
func (s *script) awaitRecorded(id, length string) {
	least, err := time.ParseDuration(length)
	check(s, err)
	Eventually(s, length+" in the record of job "+id, func() bool {
		file, err := os.Open(s.bed.Path(fmt.Sprintf("pool/%s.%d.record", id, os.Geteuid())))
		if err != nil {
			return false
		}
		r, err := record.Read(file)
		if err != nil {
			return false
		}
		defer r.Close()
		return r.Slot(0).Ran >= least
	})
}
