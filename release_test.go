package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gpurun/internal/test/testbed"
)

// TestRelease runs each script of testdata/release twice: with $one as the last
// release and $other as this build, and the other way round. One whose name
// begins with "old-" is run only in the first way. So is one that begins with
// "first-", whose $one is the first release.
func TestRelease(t *testing.T) {
	old, first := testbed.Released(t), testbed.FirstReleased(t)
	scripts, err := filepath.Glob("testdata/release/*.txtar")
	if err != nil || len(scripts) == 0 {
		t.Fatalf("no scripts under testdata/release (%v)", err)
	}
	for name, pair := range map[string][2]string{"old-then-new": {old, "gpurun"}, "new-then-old": {"gpurun", old}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			for _, script := range scripts {
				one := pair[0]
				prefix, _, _ := strings.Cut(filepath.Base(script), "-")
				if (prefix == "old" || prefix == "first") && one != old {
					continue
				}
				if prefix == "first" {
					one = first
				}
				text, err := os.ReadFile(script)
				if err != nil {
					t.Fatal(err)
				}
				// It takes the place of the title, so that a failure's line number is right.
				_, body, _ := strings.Cut(string(text), "\n")
				text = fmt.Appendf(nil, "env one=%s other=%s\n%s", one, pair[1], body)
				if err := os.WriteFile(filepath.Join(dir, filepath.Base(script)), text, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			testbed.RunScripts(t, dir)
		})
	}
}
