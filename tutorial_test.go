package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"gpurun/internal/test/testbed"
	"gpurun/internal/text/display"
)

// varying is what differs from one reader's screen to the next.
var varying = regexp.MustCompile(`(pid|port) \d+|\d\d:\d\d:\d\d|\b[\d.]+s\b|\b(alice|` +
	regexp.QuoteMeta(display.User(os.Geteuid())) + `)\b`)

func steady(screen string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(screen, "_")), " ")
}

func TestTheTutorialShowsWhatHappens(t *testing.T) {
	t.Parallel()
	tutorial, bed := page("docs/tutorial.md"), testbed.New(t)
	if bed.Command("python3", "-c", "").Run() != nil {
		t.Skip("no python3")
	}
	// Each command has a shell of its own, which takes over where the last one left off.
	const resume, suspend = `. "$0"; exec 2>&1; `, "\n" + `{ export -p; echo "cd '$PWD'"; } >"$0"`
	place(t, bed.Path("shell"), nil)
	typeIn := func(command string) string {
		return outputIn(t, bed, "sh", "-c", resume+command+suspend, bed.Path("shell"))
	}

	commands := 0
	for _, block := range captures("(?s)```(\\w+\n.*?)```", tutorial) {
		if program, found := strings.CutPrefix(block, "python\n"); found {
			place(t, bed.Path("try-gpurun/train.py"), []byte(program))
			continue
		}
		for _, step := range strings.Split(block, "\n$ ")[1:] {
			command, shown, _ := strings.Cut(step, "\n")
			got := typeIn(command)
			if strings.Contains(command, "--logs") || strings.Contains(command, "--status") { // a person is slower
				testbed.Eventually(t, command+" to show\n"+shown+"and not\n"+got, func() bool {
					got = typeIn(command)
					return steady(got) == steady(shown)
				})
			}
			// On a busy machine --cancel may return before the job has gone, and says more then.
			if steady(got) != steady(shown) && !strings.Contains(command, "--cancel") {
				t.Fatalf("%s shows\n%s\nand the tutorial has\n%s", command, got, shown)
			}
			commands++
		}
	}
	if commands < 15 {
		t.Errorf("the tutorial has only %d commands", commands)
	}
}
