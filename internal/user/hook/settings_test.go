package hook

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func settingsFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "settings.json")
	if err := os.WriteFile(path, []byte(content), 0o640); err != nil {
		t.Fatal(err)
	}
	return path
}

func edited(t *testing.T, edit func(path, program string) (bool, error), path, program string, wantChange bool) string {
	t.Helper()
	if changed, err := edit(path, program); err != nil || changed != wantChange {
		t.Fatalf("changed is %v, with %v", changed, err)
	}
	data, _ := os.ReadFile(path)
	if !json.Valid(data) {
		t.Fatalf("not JSON: %s", data)
	}
	return string(data)
}

func TestRemoveUndoesInstallToTheByte(t *testing.T) {
	for _, before := range []string{
		"{}\n",
		"{\n\t\"z\": 12345678901234567890.0,\n\t\"a\": [\"<&>\", \"\\u00e9\"]\n}",
		`{"hooks":{"Stop":[]},"model":"x"}`,
		`{"hooks": {"PreToolUse": [7, {"matcher": "Bash", "hooks": [{"command": "tee log | /bin/gpurun --hook"}]}]}}`,
	} {
		path := settingsFile(t, before)
		installed := edited(t, Install, path, "/my tools/gpurun", true)
		if !strings.Contains(installed, `"command": "'/my tools/gpurun' --hook"`) {
			t.Errorf("no hook in %s", installed)
		}
		edited(t, Install, path, "/my tools/gpurun", false)
		if after := edited(t, Remove, path, "gpurun", true); after != before {
			t.Errorf("%s became %s", before, after)
		}
		edited(t, Remove, path, "gpurun", false)
	}
}

func TestInstallReplacesAnotherGpurunAndKeepsItsNeighbour(t *testing.T) {
	path := settingsFile(t,
		`{"hooks":{"PreToolUse":[{"matcher":"Bash","hooks":[{"command":"/old/gpurun --hook"}, {"command":"lint"}]}]}}`)
	after := edited(t, Install, path, "gpurun", true)
	if strings.Count(after, "--hook") != 1 || strings.Contains(after, "/old") ||
		!strings.Contains(after, `[{"command":"lint"}]`) {
		t.Error(after)
	}
}

func TestInstallWidensOnlyAnEarlierReleasesMatcher(t *testing.T) {
	for matcher, want := range map[string]string{`"Bash"`: `"Bash|Monitor"`, `"*"`: `"*"`} {
		path := settingsFile(t, `{"hooks":{"PreToolUse":[{"matcher":`+matcher+`,"hooks":[{"command":"gpurun --hook"}]}]}}`)
		if after := edited(t, Install, path, "gpurun", matcher != want); strings.Count(after, "--hook") != 1 ||
			!strings.Contains(after, want) {
			t.Error(after)
		}
	}
}

func TestSettingsThatAreNotUnderstoodStay(t *testing.T) {
	for _, before := range []string{`{"a": 1,}`, `[]`, `{"hooks": []}`, `{"hooks": {"PreToolUse": {}}}`, "// mine\n{}"} {
		path := settingsFile(t, before)
		_, err := Install(path, "gpurun")
		if after, _ := os.ReadFile(path); err == nil || string(after) != before {
			t.Errorf("%s became %s, with %v", before, after, err)
		}
	}
}

func TestLinkAndModeStay(t *testing.T) {
	target, link := settingsFile(t, "{}"), filepath.Join(t.TempDir(), "link")
	before, _ := os.Stat(target)
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	edited(t, Install, link, "gpurun", true)
	after, _ := os.Stat(target)
	if to, _ := os.Readlink(link); to != target || after.Mode() != before.Mode() || after.Size() == before.Size() {
		t.Errorf("the link leads to %q, which has mode %v and %d bytes", to, after.Mode(), after.Size())
	}
}

func FuzzDocument(f *testing.F) {
	f.Add(` {"a":1,"hooks":{"PreToolUse":[{"hooks":[{"command":"gpurun --hook"}]},[]]}} `)
	f.Fuzz(func(t *testing.T, text string) {
		d := document(text)
		if !json.Valid([]byte(text)) || d[d.root().start] != '{' {
			return
		}
		installed, _ := d.withHook("gpurun --hook")
		if removed := installed.withoutHooks(""); !json.Valid([]byte(installed)) || !json.Valid([]byte(removed)) {
			t.Errorf("%s became %s and %s", d, installed, removed)
		}
	})
}
