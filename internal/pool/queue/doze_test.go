package queue

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"gpurun/internal/data/state"
)

// dozer makes a long queue, of which job 4 dozes: 1 runs, and 2 and 3 have the posts.
func dozer(t *testing.T, dir string) (m *Member, all []*Member) {
	t.Helper()
	for range crowd + 1 {
		all = append(all, join(t, dir))
	}
	t.Cleanup(func() {
		for _, m := range all {
			select {
			case <-m.left:
			default:
				m.wakeUp()
				m.Close()
			}
		}
	})
	m = all[3]
	m.Sync()
	m.AllowDoze()
	m.fallAsleep()
	return m, all
}

func TestDozingWaiterForgetsTheOthersAndStillStarts(t *testing.T) {
	m, all := dozer(t, t.TempDir())
	if kept := len(m.State.Jobs); kept != 3 || m.State.Job("1") == nil || m.State.Job("4") != m.Job {
		t.Errorf("it keeps %d jobs, want the holder, the watcher and its own", kept)
	}
	if whole := len(m.Whole().Jobs); whole != len(all) {
		t.Errorf("the whole state has %d jobs, want %d", whole, len(all))
	}
	for _, ahead := range all[:3] {
		ahead.Withdraw("")
	}
	awaitGPU(t, m)
}

func TestDozingWaiterKeepsThoseThatHaveGivenWay(t *testing.T) {
	m, all := dozer(t, t.TempDir())
	m.Sync()
	yielded := m.State.Job(all[9].Job.Key)
	yielded.Phase, yielded.Yielded = state.Paused, true
	if m.fallAsleep(); m.State.Job(yielded.Key) == nil {
		t.Error("it has forgotten a job that has processes on a GPU")
	}
}

func TestDozingWaiterWakesAtASignOfTrouble(t *testing.T) {
	longAgo := time.Now().Add(-time.Minute)
	for name, test := range map[string]struct {
		trouble func(dir string, all []*Member) error
		wakes   bool
	}{
		"none":        {func(string, []*Member) error { return nil }, false},
		"no state":    {func(dir string, _ []*Member) error { return os.Remove(filepath.Join(dir, stateName)) }, true},
		"no doorbell": {func(dir string, _ []*Member) error { return os.Remove(filepath.Join(dir, bellName("4"))) }, true},
		"short queue": {func(dir string, _ []*Member) error { return os.Truncate(filepath.Join(dir, stateName), 10) }, true},
		"no watcher": {func(dir string, _ []*Member) error {
			return os.Chtimes(dir, longAgo, longAgo)
		}, true},
		"idle watcher": {func(dir string, all []*Member) error {
			all[1].Sync()
			err := os.Chtimes(dir, longAgo, longAgo)
			all[1].showWatch()
			return err
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			m, all := dozer(t, dir)
			check(t, test.trouble(dir, all))
			if wakes := !m.maySleepOn(); wakes != test.wakes {
				t.Errorf("it wakes: %v, want %v", wakes, test.wakes)
			}
		})
	}
}
