package value

import (
	"fmt"
	"path"
	"strconv"
	"strings"
)

// Job names jobs: by ID, with Run for one run of a sweep, or by a Pattern over names.
type Job struct {
	ID, Run int64 // Run counts from 1; 0 is the whole job
	Pattern string
}

// String gives the form that Jobs reads.
func (j Job) String() string {
	switch {
	case j.Pattern != "":
		return j.Pattern
	case j.Run != 0:
		return fmt.Sprintf("%d.%d", j.ID, j.Run)
	}
	return strconv.FormatInt(j.ID, 10)
}

// Jobs reads a comma list of ID, ID.K and name patterns. A number is always an id.
func Jobs(text string) ([]Job, error) {
	var jobs []Job
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			// Most likely a shell variable that was never set.
			return nil, fmt.Errorf("a job is missing in %q; write an id (12), a run of a sweep (12.3) or a name ('lr-*')", text)
		}
		job, err := jobItem(item)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, job)
	}
	return jobs, nil
}

func jobItem(item string) (job Job, err error) {
	id, run, isRun := strings.Cut(item, ".")
	if !digits(id) || isRun && !digits(run) {
		return Job{Pattern: item}, nil
	}
	job.ID, err = strconv.ParseInt(id, 10, 64)
	if err != nil || job.ID == 0 {
		return Job{}, fmt.Errorf("%q is not a job id; ids count from 1, and --status lists them", item)
	}
	if isRun {
		job.Run, err = strconv.ParseInt(run, 10, 64)
		if err != nil || job.Run == 0 {
			return Job{}, fmt.Errorf("%q is not a run of a sweep; they count from 1, as in %d.1", item, job.ID)
		}
	}
	return job, nil
}

// Wild reports whether the pattern can match a name other than itself.
func (j Job) Wild() bool { return strings.ContainsAny(j.Pattern, `*?[\`) }

// Matches reports whether the pattern is name itself, or matches it as a shell
// glob in which * also matches '/'. A Job without a pattern matches no name.
func (j Job) Matches(name string) bool {
	if j.Pattern == "" {
		return false
	}
	// No argument can hold a NUL, so it stands in for the byte that path.Match treats specially.
	pattern := strings.ReplaceAll(strings.ReplaceAll(j.Pattern, "/", "\x00"), "[!", "[^")
	matched, _ := path.Match(pattern, strings.ReplaceAll(name, "/", "\x00")) // a broken glob can still be a name
	return matched || j.Pattern == name
}
