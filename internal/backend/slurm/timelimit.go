package slurm

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/text/display"
)

// The node keeps the exact time limit. Slurm's own is later, so that the task has its grace period.

// timeOptions come before the others. They are apart, since --amend may change them between attempts.
func (j *submission) timeOptions() []string {
	if limit := j.limit(0); limit > 0 {
		return []string{"--time=" + inMinutes(j.slurmTime(limit))}
	}
	return nil
}

func inMinutes(d time.Duration) string { return strconv.FormatInt(int64(d/time.Minute), 10) }

func roundUp(d time.Duration) time.Duration { return (d + time.Minute - 1).Truncate(time.Minute) }

// leastTime is what the user has asked for in so many words.
func leastTime(limit time.Duration, spec *job.Spec) time.Duration {
	return roundUp(limit + max(spec.Grace, 0))
}

// wantedTime adds the usual grace period. With a terminal, Slurm's limit is the only one.
func (j *submission) wantedTime(limit time.Duration) time.Duration {
	if j.spec.OldRules || j.terminal {
		return leastTime(limit, j.spec)
	}
	return roundUp(limit + j.spec.GraceFor(job.TimedOut))
}

// slurmTime stops short of any limit of the cluster's that only the usual grace period
// would pass. Slurm would refuse such a job, or let it wait for ever.
func (j *submission) slurmTime(limit time.Duration) time.Duration {
	least, wanted := leastTime(limit, j.spec), j.wantedTime(limit)
	if wanted > least && j.ceilings == nil {
		j.ceilings = append(j.partitionLimits(), j.accountLimits()...)
	}
	for _, ceiling := range j.ceilings {
		if ceiling >= least {
			wanted = min(wanted, ceiling)
		}
	}
	return wanted
}

// askAboutTime finds those limits, and tells the user of one that shortens the grace period.
func (j *submission) askAboutTime(say func(string)) {
	limit := j.spec.Limit
	if limit == 0 {
		return
	}
	granted := j.slurmTime(limit)
	if granted < j.wantedTime(limit) && !j.spec.Quiet {
		grace := j.spec.GraceFor(job.TimedOut)
		say(fmt.Sprintf("the cluster has a limit of %s, so at its time limit the job may have less than %s to save; "+
			"to give it the full time, shorten -t by %[2]s", display.Duration(granted), display.Duration(grace)))
	}
}

// partitionLimits are those of the partitions that the job may go to.
func (j *submission) partitionLimits() []time.Duration {
	variable := "SLURM_PARTITION"
	if j.batch() {
		variable = "SBATCH_PARTITION"
	}
	inherited, _ := j.spec.Env.Lookup(variable)
	named, _ := lastValue(j.spec.SlurmArgs, "--partition", "-p")
	chosen := cmp.Or(named, inherited)

	out, _ := j.client().ask("sinfo", "--noheader", "--all", "--format=%P %l") // the submission will say what is wrong
	var own []time.Duration
	all := []time.Duration{0}
	for line := range strings.Lines(out) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		name, usual := strings.CutSuffix(name, "*")
		all = append(all, parseTime(text))
		if chosen == "" && usual || slices.Contains(strings.Split(chosen, ","), name) {
			own = append(own, parseTime(text))
		}
	}
	if own == nil {
		return all // the site has its own way to choose
	}
	return own
}

// accountLimits are those of every QOS and of the user's accounts. Which of them
// applies is hard to tell, and to heed too many costs only some grace.
func (j *submission) accountLimits() (limits []time.Duration) {
	for _, what := range [][]string{{"qos"}, {"association", "where", "user=" + display.User(os.Getuid())}} {
		args := slices.Concat([]string{"--noheader", "--parsable2", "show"}, what, []string{"format=MaxWall"})
		out, err := client{j.Conf, 5 * time.Second}.ask("sacctmgr", args...)
		if err != nil {
			break // a cluster need keep no accounts
		}
		for text := range strings.FieldsSeq(out) {
			limits = append(limits, parseTime(text))
		}
	}
	return limits
}

// parseTime reads [DAYS-][HOURS:]MINUTES:SECONDS, and gives 0 for no limit.
func parseTime(text string) (d time.Duration) {
	units := []time.Duration{time.Second, time.Minute, time.Hour, 24 * time.Hour}
	fields := strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == '-' })
	slices.Reverse(fields)
	for i, field := range fields {
		n, err := strconv.ParseUint(field, 10, 16)
		if err != nil || i >= len(units) {
			return 0
		}
		d += time.Duration(n) * units[i]
	}
	return d
}
