package queue

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/gpu"
	"gpurun/internal/sys/proc"
	"gpurun/internal/text/value"
	"gpurun/internal/user/config"
)

// driver is this process's line to the GPU driver.
type driver struct {
	looked bool
	view   string
	probe  *gpu.Probe
	opened state.Time
	turn   *flock.Flock
	cards  []gpu.Card // from our own last sample

	impatience *impatience
}

// View names what this process can see of the driver, which a container or a
// Slurm allocation narrows and renumbers. It is "" if there is no driver.
func (q *Queue) View() string {
	if d := &q.driver; !d.looked {
		d.looked = true
		if gpu.Installed() {
			d.view = strconv.FormatInt(proc.Namespace("mnt"), 36) + os.Getenv("SLURM_JOB_ID")
		}
	}
	return q.driver.view
}

// DriverLimit is how long the driver may take to answer.
func DriverLimit() time.Duration {
	limit, _ := ReadDriverLimit() // the user has been told
	return limit
}

// ReadDriverLimit is DriverLimit, with what is wrong with the user's setting.
func ReadDriverLimit() (time.Duration, error) {
	const variable, usual = "GPURUN_DRIVER_TIMEOUT", 15 * time.Second
	text := os.Getenv(variable)
	if text == "" {
		return usual, nil
	}
	if limit, err := value.Duration(text); err == nil && limit > 0 {
		return limit, nil
	}
	return usual, fmt.Errorf("%s=%q is ignored; give a time such as 60s", variable, text)
}

// Survey sees to it that the next update has a recent sample, and one no older
// than since. A burst of submissions takes turns, so that one asks the driver
// for them all.
func (q *Queue) Survey(since state.Time) error {
	if q.View() == "" {
		return nil
	}
	if q.driver.impatience != nil {
		return q.surveyImpatiently()
	}
	var s *state.State
	arrived, tries := Now(), 0
	// The pause grows, or a large burst would starve the one whose turn it is.
	for limit, pause := time.Now().Add(DriverLimit()), 10*time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		// Finding the holder is dear, and slows down every flock on the machine.
		ourTurn := q.takeTurn() || tries%8 == 0 && q.turnIsStuck()
		tries++
		s, _ = q.Peek()
		if s == nil {
			s = new(state.State) // the update will deal with it
		}
		if s.View == q.View() && s.DriverError == "" && surveyed(s, since, arrived) {
			q.driver.endTurn()
			return nil
		}
		if ourTurn || time.Now().After(limit) {
			break
		}
		time.Sleep(pause)
	}
	return q.keep(q.sampler(s, 5*time.Second)(), s)
}

// keep holds the driver's answer for the next update.
func (q *Queue) keep(answer *sample, s *state.State) error {
	q.sample = answer
	err := q.sample.err
	awaited := q.AwaitsDriver && q.declared() == 0
	if errors.Is(err, gpu.ErrNoDriver) && !awaited && !slices.ContainsFunc(s.GPUs, func(g *state.GPU) bool {
		return g.UUID != ""
	}) {
		q.driver.view, q.sample = "", nil // only the library is here
		return err
	}
	q.driver.cards = q.sample.cards
	if err != nil {
		q.driver.endTurn()
	}
	return err
}

// surveyed is content with any sample that began after the caller arrived. Or in a
// burst of short jobs, each that ends would make the next submission ask again.
func surveyed(s *state.State, since, arrived state.Time) bool {
	now := Now()
	return slices.ContainsFunc(s.GPUs, func(g *state.GPU) bool { return g.Sampled != 0 }) &&
		!slices.ContainsFunc(s.GPUs, func(g *state.GPU) bool {
			stale := !g.Fresh(now) && len(s.Claimants(g)) == 0 || now.Sub(g.Sampled) > watcherTick+time.Second
			return g.Sampled != 0 && (g.Sampled > now || g.Sampled < since || stale && g.Sampled < arrived)
		})
}

// Acquaint asks the driver only if the state does not list this process's GPUs,
// so that a hanging driver keeps nobody from clearing up.
func (q *Queue) Acquaint() {
	if s, err := q.Peek(); err != nil || s.View != q.View() || len(s.GPUs) == 0 {
		_ = q.Survey(0) // without an answer, the GPUs that are known will have to do
	}
}

const turnName = "probe"

// takeTurn fails only while another process has the turn. That is no matter of
// safety, so any other trouble counts as success.
func (q *Queue) takeTurn() bool {
	if file, err := q.dir.OpenFile(turnName, os.O_RDONLY|os.O_CREATE); err == nil {
		file.Close()
	}
	q.driver.turn = flock.New(q.dir.PinnedPath(turnName), flock.SetFlag(os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK))
	locked, err := q.driver.turn.TryLock()
	return locked || err != nil
}

func (q *Queue) turnIsStuck() bool {
	holder, err := proc.Read(proc.LockHolder(q.dir.Path(turnName)))
	return err == nil && holder.Stopped()
}

func (d *driver) endTurn() {
	if d.turn != nil {
		d.turn.Close()
		d.turn = nil
	}
}

// sampler returns a function that asks the driver. It may run in any goroutine.
//
// An open probe goes on working after an upgrade, when no new process can use a
// GPU. So it is replaced at a certain age, and when somebody else has failed.
func (q *Queue) sampler(s *state.State, age time.Duration) func() *sample {
	old := q.driver.probe
	warm := old != nil && s.DriverError == "" && Now().Sub(q.driver.opened) < age
	if !warm {
		q.driver.probe, q.driver.opened = new(gpu.Probe), Now()
	}
	probe, view, policyPaths := q.driver.probe, q.View(), q.Paths.Policy
	probe.KnowsLinks = len(s.GPUs) > 0 && !slices.ContainsFunc(s.GPUs, func(g *state.GPU) bool { return len(g.Links) == 0 })
	owners := newOwners(s)
	return func() *sample {
		if !warm && old != nil {
			defer old.Close() // only now, or the driver would shut the cards down in between
		}
		result := &sample{view: view, began: Now(), processes: map[int]suspect{}}
		raw, err := probe.Sample(DriverLimit())
		if took := Now().Sub(result.began); warm && err == nil && took > time.Second {
			result.slow = took
		}
		result.cards, result.err = raw.Cards, err
		result.policy, _ = config.LoadPolicy(policyPaths...) // as much of it as is good
		for _, card := range raw.Cards {
			for _, listed := range card.Processes {
				result.processes[listed.PID] = owners.describe(listed.PID)
			}
		}
		return result
	}
}

// CloseProbe lets go of the driver.
func (q *Queue) CloseProbe() {
	if q.driver.probe != nil {
		q.driver.probe.Close()
		q.driver.probe = nil
	}
}

// Local returns the GPUs as this process would name them: those that its own
// driver shows, under its numbers. The result is for looking at only.
func (q *Queue) Local(s *state.State) []*state.GPU {
	if q.View() == "" || s.View == q.View() || q.driver.cards == nil {
		return s.GPUs
	}
	var local []*state.GPU
	for _, card := range q.driver.cards {
		if g := s.GPU(card.UUID); g != nil {
			renumbered := *g
			renumbered.Index = card.Index
			local = append(local, &renumbered)
		}
	}
	return local
}
