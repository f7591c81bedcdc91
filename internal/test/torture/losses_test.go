package torture

import (
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
)

// The losses come in turn. A file with no stem is a waiter's.
var losses = [][]string{{"state.json", ".lease", ".bell"}, {"state.json"}, {".lease", ".bell"}, {".lease"}, {".bell"}}

// loseFiles removes the state, a waiter's files or both, and has everybody restore
// before that waiter can notice. It keeps to what gpurun promises to survive without
// the driver's help: no job loses both its keeper and its files. So it may have to
// be tried again.
func (m *machine) loseFiles(random *rand.Rand) bool {
	live := m.live()
	if slices.ContainsFunc(live, func(p process) bool { return p.job.hit() && p.role == "task" }) {
		return false
	}
	lock, err := os.Open(m.bed.Path("pool/lock"))
	if err != nil {
		return false
	}
	defer lock.Close()
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX) != nil {
		return false
	}
	files := losses[m.losses%len(losses)]
	key, waiter := m.someWaiter(random)
	if waiter == nil || len(files) == 3 && !waiter.detached { // or --restore has nothing to get wrong
		return false
	}
	m.losses++
	for _, p := range live {
		p.job.bereft.Store(true)
	}
	for _, p := range m.live() {
		if p.job == waiter && p.program == "gpurun-keeper" && p.signal(unix.SIGSTOP) {
			// The limit is for one that gets the lock before it stops.
			wake := time.AfterFunc(4*time.Second, func() { p.signal(unix.SIGCONT) })
			defer wake.Reset(0)
		}
	}
	m.remove(key, files)
	lock.Close()

	m.count("losses")
	m.count("losses: " + strings.Join(files, " "))
	for user := range users {
		m.restore(user)
	}
	return true
}

// someWaiter picks one with a post. Without a doorbell a waiter comes back by
// its timer, and theirs are the shortest.
func (m *machine) someWaiter(random *rand.Rand) (state.Key, *job) {
	data, _ := os.ReadFile(m.bed.Path("pool/state.json"))
	s, err := state.Decode(data)
	if err != nil {
		return "", nil
	}
	entry := s.Job([]state.Key{s.Watcher, s.Deputy}[random.IntN(2)])
	if entry == nil || entry.Phase != state.Waiting {
		return "", nil
	}
	number, err := strconv.Atoi(strings.TrimPrefix(entry.Describe().Name, "j"))
	if err != nil {
		return "", nil
	}
	return entry.Key, m.job(number)
}

// remove lets no new job in between marking those under way and the loss.
func (m *machine) remove(waiter state.Key, files []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for j := range m.underWay {
		j.bereft.Store(true)
	}
	for _, name := range files {
		if name[0] == '.' {
			name = string(waiter) + name
		}
		_ = os.Remove(m.bed.Path("pool/" + name)) // it may be gone from the last time
	}
}
