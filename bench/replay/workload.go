package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

const workloadNames = "sweep, floods, lab or bursts"

func generate(name string, gpus int, seed uint64) ([]job, error) {
	random := rand.New(rand.NewPCG(seed, 0))
	switch name {
	case "sweep":
		return behindSweep(random, gpus), nil
	case "floods":
		return behindFloods(random, gpus), nil
	case "lab":
		return lab(random, gpus, 1), nil
	case "bursts":
		return lab(random, gpus, 20), nil
	}
	return nil, fmt.Errorf("there is no workload %q; use %s", name, workloadNames)
}

// behindSweep has one user queue 2,000 one-GPU runs of 200 to 400 s. After 100 s
// another asks for the whole machine.
func behindSweep(random *rand.Rand, gpus int) []job {
	var trace []job
	for range 2000 {
		trace = append(trace, job{length: time.Duration(200+random.IntN(201)) * time.Second, gpus: 1, user: 1})
	}
	return append(trace, job{submit: 100 * time.Second, length: time.Hour, gpus: gpus, user: 2})
}

// behindFloods has two users queue 500 one-GPU jobs each, of 1 to 3 h. A third,
// the lighter half, asks for 4 GPUs for 6 h every 48 h, five times.
func behindFloods(random *rand.Rand, gpus int) []job {
	var trace []job
	for i := range 1000 {
		trace = append(trace, job{length: time.Duration(3600+random.IntN(7201)) * time.Second, gpus: 1, user: 1 + i/500})
	}
	for i := range 5 {
		trace = append(trace, job{
			submit: time.Duration(1+48*i) * time.Hour, length: 6 * time.Hour, gpus: min(wide, gpus), user: 3,
		})
	}
	return trace
}

// lab has eight users submit 2,000 jobs at random, for a load of 75%. Most jobs
// are narrow and short, and a few last a day. Up to burst like jobs come at once.
func lab(random *rand.Rand, gpus, burst int) []job {
	const load = 0.75
	widths := []int{1, 1, 1, 1, 1, 1, 2, 2, 4, gpus}
	var trace []job
	var work float64
	var arrivals []float64
	for clock := 0.0; len(trace) < 2000; clock += random.ExpFloat64() {
		j := job{gpus: min(widths[random.IntN(len(widths))], gpus), user: 1 + random.IntN(8)}
		typical := float64(30*time.Minute) * math.Exp(1.5*random.NormFloat64())
		for range 1 + random.IntN(max(burst/j.gpus, 1)) {
			j.length = time.Duration(min(typical*(0.75+random.Float64()/2), float64(24*time.Hour)))
			work += float64(j.gpus) * float64(j.length)
			trace, arrivals = append(trace, j), append(arrivals, clock)
		}
	}
	stretch := work / float64(gpus) / load / arrivals[len(arrivals)-1]
	for i := range trace {
		trace[i].submit = time.Duration(arrivals[i] * stretch)
	}
	return trace
}
