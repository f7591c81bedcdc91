package queue

import (
	"slices"
	"testing"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
)

// ownSamples plays two minutes of a job's ticks in this phase, and returns the seconds at which it
// asks the driver. Somebody else has asked, on each tick, that long ago, unless that is 0.
func ownSamples(phase state.Phase, othersAgo time.Duration) (seconds []float64) {
	const start = state.Time(time.Hour)
	card := &state.GPU{UUID: "GPU-1", Reading: state.Reading{Sampled: start - 1}}
	own := &state.Job{Key: "1", Progress: state.Progress{Phase: phase, Since: start, GPUs: []string{card.UUID}}}
	m := &Member{Job: own, State: &state.State{GPUs: []*state.GPU{card}, Jobs: []*state.Job{own}}}
	for ran := holderTick; ran <= 2*time.Minute; ran += holderTick {
		now := start.Add(ran)
		if othersAgo > 0 {
			card.Sampled = now.Add(-othersAgo)
		}
		if now >= m.usageDue && m.sampleDue(now) {
			card.Sampled, seconds = now, append(seconds, ran.Seconds())
		}
	}
	return seconds
}

// PyTorch takes about 3 s to reach the GPU, so a short job's first sample finds nothing.
func TestLoneJobIsSampledOftenAtFirst(t *testing.T) {
	for _, phase := range []state.Phase{state.Running, state.Paused} {
		if got, want := ownSamples(phase, 0), []float64{1.5, 4.5, 7.5, 12, 18, 27, 40.5, 61.5, 91.5}; !slices.Equal(got, want) {
			t.Errorf("%v, it samples at %v s, want %v", phase, got, want)
		}
	}
}

func TestRetryDoesNotWaitOutTheLastAttemptsGap(t *testing.T) {
	m := join(t, t.TempDir())
	defer m.Close()
	m.usageDue, m.usageGap = Now().Add(time.Hour), usageEvery
	m.Requeue(false, 0, job.Delay{}, func(*state.Need) {})
	if m.usageDue > Now() || m.usageGap > holderTick {
		t.Errorf("its next sample is due in %v, after a gap of %v", m.usageDue.Sub(Now()), m.usageGap)
	}
}

func TestRunningJobMakesDoWithAnothersSample(t *testing.T) {
	if got := ownSamples(state.Running, time.Second); len(got) > 0 {
		t.Errorf("it samples at %v s", got)
	}
}
