package testbed

import (
	"fmt"
	"time"
)

func (s *script) stopwatch([]string) { s.began = time.Now() }

// within serves a script that must act inside one of the product's own time
// limits. Once that has passed, the other outcome is the right one.
func (s *script) within(args []string) {
	limit, err := time.ParseDuration(args[0])
	check(s, err)
	if s.began.IsZero() {
		s.Fatalf("no stopwatch has been started")
	}
	s.skipIfOver(limit, time.Since(s.began))
}

func (s *script) skipIfOver(limit, took time.Duration) {
	if took > limit {
		s.env.T().Skip(fmt.Sprintf("the machine took %v over steps that must fit in %v", took, limit))
	}
}
