package private

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"gpurun/internal/job"
)

// SpecName is the file in a job's directory that says what it runs.
const SpecName = "spec.json"

// RunFile is the name of a job's file, or with run that of one of its runs.
func RunFile(name string, run int64) string {
	if run == 0 {
		return name
	}
	return name + "." + strconv.FormatInt(run, 10)
}

// Spec reads a job's spec.
func (s *Store) Spec(id int64) (*job.Spec, error) {
	data, err := s.Read(id, SpecName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("its spec is not in %s; it has been pruned, or was never stored", s.Dir(id))
	}
	if err != nil {
		return nil, err
	}
	return job.DecodeSpec(data)
}
