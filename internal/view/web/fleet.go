package web

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/text/display"
	"gpurun/internal/view/hosts"
	"gpurun/internal/view/usage"
	"gpurun/status"
)

// remoteJobs is how much of each machine's history is fetched.
const remoteJobs = 2000

// public is the report without what only the user who took it may see.
func public(r status.Report) status.Report {
	r.Pausable, r.Jobs = nil, slices.Clone(r.Jobs)
	for i := range r.Jobs {
		r.Jobs[i].Log, r.Jobs[i].LastOutput = nil, nil
	}
	return r
}

func (h *handler) statusOfHosts() ([]byte, error) {
	answers := slices.Clone(h.source.Fleet.Status())
	for i, a := range answers {
		if a.Report == nil {
			continue
		}
		r := public(*a.Report)
		if count := len(r.Warnings); count > 0 { // some are personal, and nothing tells which
			r.Warnings = []string{"gpurun --status there gives " + display.Count(count, "warning")}
		}
		answers[i].Report = &r
	}
	return encode(struct {
		hosts.Document[status.Report]
		Summary string `json:"summary"`
	}{hosts.JSON(answers), hosts.Free(answers)})
}

func (h *handler) usageOfHosts(query url.Values) ([]byte, error) {
	since, _, err := parseQuery(query)
	if err != nil {
		return nil, badRequest{err}
	}
	answers := hosts.Ask[usage.Report](h.source.Fleet, "--usage", hosts.Ago(cmp.Or(since, 7*24*time.Hour)))
	sum, _ := hosts.Sum(answers)
	return encode(struct {
		hosts.Document[usage.Report]
		Usage usage.Report `json:"usage"`
	}{hosts.JSON(answers), sum})
}

func (h *handler) resultsOfHosts(from time.Time) (results []result, warnings []string) {
	type ended struct{ Jobs []result }
	for _, a := range hosts.Ask[ended](h.source.Fleet, "--history", "--last="+strconv.Itoa(remoteJobs)) {
		if a.Report == nil {
			warnings = append(warnings, a.Host+": "+*a.Error)
			continue
		}
		if jobs := a.Report.Jobs; len(jobs) >= remoteJobs && jobs[0].Ended.After(from) {
			warnings = append(warnings, fmt.Sprintf("%s: only its last %d jobs and runs are listed and counted", a.Host,
				remoteJobs))
		}
		for _, r := range a.Report.Jobs {
			r.Host = a.Host
			if record := r.record(); record.Skipped() { // that machine took us for its owner
				r.Name, r.Command, r.Params = display.Masked, nil, nil
			}
			results = append(results, r)
		}
	}
	return results, warnings
}

// latest puts the newest first. It drops the record of a job that was lost, if it
// was restored and has ended since, as older versions do not.
func latest(results []result) (kept []result) {
	type identity struct {
		key string
		run int64
	}
	seen := map[identity]bool{}
	for _, r := range slices.Backward(results) {
		if id := (identity{r.key(), r.run()}); !seen[id] || r.State != history.Lost {
			seen[id], kept = true, append(kept, r)
		}
	}
	return kept
}
