package sched

import (
	"time"

	"gpurun/internal/data/state"
)

// firstGuess is how long the jobs of a user with no past are taken to run.
const firstGuess = 15 * time.Minute

// unforeseen is how long a job is taken to run, on the late side, if nothing tells.
const unforeseen = 24 * time.Hour

// A class is the runs of one user that say something about a job: those of a
// command on so many GPUs, those of a size, or all that had a GPU.
type class struct {
	kind state.Kind
	num  int
}

var anyJob = class{num: -1}

type habit struct {
	runs    int
	mean    time.Duration
	longest time.Duration // that one of those still running has run

	longestEnded time.Duration
	finished     bool // one of them has run to its end
}

// guesses tells how long jobs usually take. It reads a user's past when first asked about them.
type guesses struct {
	state  *state.State
	now    state.Time
	habits map[int]map[class]habit // by uid
}

func (g *guesses) of(uid int) map[class]habit {
	if habits, read := g.habits[uid]; read {
		return habits
	}
	habits := map[class]habit{}
	classes := func(kind state.Kind, num int) []class {
		all := append(make([]class, 0, 3), class{0, num})
		if kind != 0 {
			all = append(all, class{kind, num})
		}
		if num > 0 {
			all = append(all, anyJob)
		}
		return all
	}
	runs := g.state.User(uid).Runs()
	for i := len(runs) - 1; i >= 0; i-- {
		for _, c := range classes(runs[i].Kind, runs[i].Num) {
			if h := habits[c]; h.runs < state.UsualRuns {
				h.runs++
				h.mean += (runs[i].Length - h.mean) / time.Duration(h.runs)
				h.longestEnded, h.finished = max(h.longestEnded, runs[i].Length), h.finished || !runs[i].CutShort
				habits[c] = h
			}
		}
	}
	for _, j := range g.state.Jobs {
		if j.UID == uid && j.Holds() && !j.Reserve {
			for _, c := range classes(j.Kind, j.Num) {
				h := habits[c]
				h.longest = max(h.longest, j.Elapsed(g.now))
				habits[c] = h
			}
		}
	}
	if g.habits == nil {
		g.habits = map[int]map[class]habit{}
	}
	g.habits[uid] = habits
	return habits
}

// usual is how long the job is likely to run in all, and whether that rests on any run that has succeeded.
// Somebody who cancels a job and queues it again does not mean it to take only as long as the first try.
func (g *guesses) usual(j *state.Job) (length time.Duration, known bool) {
	if j.Reserve {
		return j.Limit, true
	}
	mean, twins, known := g.precedents(j)
	length = max(mean, twins)
	if j.Limit > 0 {
		length = min(length, j.Limit)
	}
	return length, known
}

// precedents is the mean of the runs that say most about the job, and the longest that one like it is still running.
func (g *guesses) precedents(j *state.Job) (mean, twins time.Duration, known bool) {
	habits := g.of(j.UID)
	h, seen := habits[class{j.Kind, j.Num}]
	size := habits[class{0, j.Num}]
	twins = h.longest
	if !seen {
		twins = size.longest
	}
	if h.runs == 0 {
		h = size
	}
	if h.runs == 0 && j.Num > 0 {
		h = habits[anyJob]
	}
	if h.runs == 0 {
		h.mean = firstGuess
	}
	return h.mean, twins, h.finished
}

// outrun reports whether the job has run so long that its usual time says nothing more. A twin
// that began just before it is always about to be outrun, and would foretell an end at any moment.
func (g *guesses) outrun(j *state.Job, elapsed time.Duration) bool {
	mean, twins, _ := g.precedents(j)
	return elapsed >= mean && elapsed+elapsed/2 >= twins
}

// left is how much longer the job is likely to run. One that has outrun its usual
// time seldom ends the next moment, and is given half as long again.
func (g *guesses) left(j *state.Job) time.Duration {
	length, _ := g.usual(j)
	elapsed := j.Elapsed(g.now)
	if elapsed >= length {
		length = elapsed + elapsed/2
	}
	if j.Limit > 0 {
		length = min(length, j.Limit)
	}
	return max(length-elapsed, 0)
}

// atMost is how long the job runs in all, on the late side: twice the longest of its command's
// recent runs. A run that failed or was stopped tells only that the command takes no less.
// The user's other commands tell less, and so never promise an end within the hour.
func (g *guesses) atMost(j *state.Job) time.Duration {
	habits := g.of(j.UID)
	own, others := habits[class{j.Kind, j.Num}], habits[anyJob]
	late := func(h habit, least time.Duration) time.Duration { return min(max(2*h.longestEnded, least), unforeseen) }
	length := unforeseen
	if j.Kind != 0 && own.finished {
		length = late(own, time.Minute)
	} else if others.finished {
		length = max(late(others, time.Hour), late(own, 0))
	}
	if own.longest > length {
		length = unforeseen // one that is still running has proved the guess wrong
	}
	if j.Kind != 0 {
		length = max(length, own.longestEnded)
	}
	return length
}
