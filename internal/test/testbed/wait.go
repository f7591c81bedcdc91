package testbed

import "time"

// Patience is how long to wait for something that must happen. Only a failing
// test ever spends it.
const Patience = time.Minute

// Eventually waits until done returns true, and fails the test if it never does.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	if !poll(done) {
		t.Fatalf("waited %v for %s", Patience, what)
	}
}

func poll(done func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
