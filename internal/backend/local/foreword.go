package local

import "time"

// A task does not wait for the look at its code, but the warning that comes of it belongs before its output.

// awaitForeword keeps the task's output out of the log until the keeper has said what is to come before it.
func (s *supervisor) awaitForeword() {
	foreword, log := s.foreword, s.log
	if foreword == nil {
		return
	}
	log.do(func() {
		select {
		case text := <-foreword:
			if text != "" {
				log.writer.Say([]byte(text))
			}
		case <-time.After(forewordTimeout):
			go func() {
				if text := <-foreword; text != "" {
					_, _ = log.Write([]byte(text)) // a log takes everything
				}
			}()
		}
	})
}

func (s *supervisor) giveForeword(text string) {
	if s.foreword != nil {
		s.foreword <- text
		s.foreword = nil
	}
}
