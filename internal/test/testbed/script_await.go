package testbed

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

func (s *script) await(args []string) {
	switch kind, args := args[0], args[1:]; {
	case kind == "file" && len(args) == 1:
		Eventually(s, args[0], func() bool {
			info, err := os.Lstat(s.ts.MkAbs(args[0]))
			// A shell makes the file before it writes the pid, and could be killed in between.
			return err == nil && (info.Size() > 0 || filepath.Ext(args[0]) != ".pid")
		})
	case kind == "grep" && len(args) == 2:
		s.awaitText(s.pattern(args[0]), s.ts.MkAbs(args[1]))
	case kind == "gone" && len(args) == 1:
		pid := s.pid(args[0])
		Eventually(s, args[0]+" to end", func() bool { return !Alive(pid) })
	case kind == "stopped" && len(args) == 1:
		pid := s.pid(args[0])
		Eventually(s, args[0]+" to stop", func() bool { return stopped(pid) })
	case kind == "output" && len(args) > 1:
		f, args := s.flags(args)
		pattern := s.pattern(args[0])
		s.awaitOutput(f, args[1:], func(stdout, stderr string) bool { return pattern.MatchString(stdout + stderr) })
	case kind == "json" && len(args) > 1:
		s.awaitJSON(args[0], args[1], args[2:])
	case kind == "recorded" && len(args) == 2:
		s.awaitRecorded(args[0], args[1])
	case kind == "job" && len(args) == 2:
		s.awaitJob(args[0], args[1])
	default:
		s.Fatalf("cannot await %s with %d arguments; see testdata/script/README.md", kind, len(args))
	}
}

func (s *script) pattern(text string) *regexp.Regexp {
	pattern, err := regexp.Compile("(?m)" + text)
	check(s, err)
	return pattern
}

func (s *script) awaitText(pattern *regexp.Regexp, path string) {
	var text []byte
	var err error
	if !poll(func() bool {
		text, err = os.ReadFile(path)
		return err == nil && pattern.Match(text)
	}) {
		check(s, err)
		s.Fatalf("no match after %v in:\n%s", Patience, text)
	}
}

// awaitOutput reruns a command until it prints what is wanted, whatever its status.
func (s *script) awaitOutput(f runFlags, argv []string, wanted func(stdout, stderr string) bool) {
	var last *started
	matched := poll(func() bool {
		last = s.foreground(f, argv)
		last.status()
		return wanted(last.printed())
	})
	s.show(last)
	if !matched {
		s.Fatalf("no match after %v; the last output is above", Patience)
	}
}

func (s *script) awaitJSON(path, want string, argv []string) {
	if len(argv) == 0 {
		argv = []string{"gpurun", "--status", "--json"}
	}
	s.awaitOutput(runFlags{}, argv, func(stdout, _ string) bool {
		got, err := JSONPath(stdout, path)
		return err == nil && got == want
	})
}

func (s *script) awaitJob(job, state string) {
	path := "jobs.name=" + job + ".state"
	if s.pattern(`^\d+$`).MatchString(job) {
		path = "jobs.id=" + job + ".state"
	}
	switch state {
	case "gone":
		s.awaitJSON(path, missing, nil)
	case "succeeded", "failed", "cancelled", "timed_out", "lost":
		// A sweep's runs have its id, and end before it does.
		path = strings.Replace(path, "jobs.id=", "jobs.run=null&id=", 1)
		s.awaitJSON(path, state, []string{"gpurun", "--history", "--json"})
	default:
		s.awaitJSON(path, state, nil)
	}
}

func (s *script) json(negated bool, args []string) {
	file := "stdout"
	if len(args) > 2 {
		file = args[2]
	}
	got, err := JSONPath(s.ts.ReadFile(file), args[0])
	check(s, err)
	if negated && got == missing && args[1] != missing {
		s.Fatalf("%s is missing", args[0])
	}
	if (got == args[1]) == negated {
		s.Fatalf("%s is %s", args[0], got)
	}
}
