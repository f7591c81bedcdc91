package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"golang.org/x/sys/unix"

	"gpurun/internal/text/value"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "gpurun", "config.toml")
	must(t, os.Mkdir(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v; want an error with %q", err, part)
	}
}

const fullPolicy = `gpus = "2,3"
max_gpus_per_user = 4
default_time = "2h"
max_time = "2d"
idle_reclaim = "30m"
max_priority = 0
outside_memory = "2G"
ignore_processes = ["Xorg"]
`

func TestPolicyHoweverItWasSaved(t *testing.T) {
	windows := "\ufeff" + strings.ReplaceAll(fullPolicy, "\n", "\r\n")
	var wide []byte
	for _, unit := range utf16.Encode([]rune(windows)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{fullPolicy, windows, string(wide), strings.Replace(fullPolicy, `"2,3"`, "[2, 3]", 1)} {
		path := write(t, text)
		got, err := LoadPolicy(path+".missing", path, write(t, "broken"))
		want := Policy{
			Path: path, Trusted: true, Owner: os.Geteuid(), GPUs: []value.GPU{{Index: 2, MIG: -1}, {Index: 3, MIG: -1}},
			MaxGPUsPerUser: 4,
			DefaultTime:    2 * time.Hour, MaxTime: 48 * time.Hour, IdleReclaim: 30 * time.Minute, MaxPriority: new(0),
			OutsideMiB: 2048, IgnoreProcesses: []string{"Xorg"},
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestNoPolicy(t *testing.T) {
	if got, err := LoadPolicy(filepath.Join(t.TempDir(), "none")); err != nil ||
		!reflect.DeepEqual(got, Policy{OutsideMiB: 1024}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestPolicyMistakes(t *testing.T) {
	for line, want := range map[string]string{
		`max_gpu_per_user = 2`:      "did you mean max_gpus_per_user?",
		`colour = 2`:                "the keys are default_time, gpus",
		`[policy]`:                  `unknown key "policy"`,
		`max_time = 2h`:             "not valid TOML",
		`max_time = 60`:             "max_time: it must be a duration in quotes",
		`max_time = "60"`:           `max_time: "60" has no unit`,
		`gpus = 4`:                  "count or an index",
		`gpus = []`:                 "names no GPU",
		`max_gpus_per_user = 0`:     "from 1",
		`outside_memory = "5%"`:     "a size in quotes",
		`ignore_processes = "Xorg"`: "a list of words",
		"z = 1\na = 1":              `unknown key "z"`,
		"default_time = \"2h\"\nmax_time = \"1h\"": "over max_time",
	} {
		path := write(t, "# rules\r\n\r\n"+line)
		_, err := LoadPolicy(path)
		wantError(t, err, path+", line 3: ")
		wantError(t, err, want)
	}
}

func TestMistakeKeepsOtherSettings(t *testing.T) {
	got, err := LoadPolicy(write(t, "oops = 1\nmax_gpus_per_user = 2"))
	if err == nil || got.MaxGPUsPerUser != 2 || got.OutsideMiB != 1024 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestPolicyThatOthersCanWriteIsNotTrusted(t *testing.T) {
	changes := []func(string) error{
		func(path string) error { return os.Chmod(path, 0o664) },
		func(path string) error { return os.Chmod(path, 0o646) },
	}
	if os.Geteuid() == 0 {
		changes = append(changes, func(path string) error { return os.Chown(path, 1234, 0) })
	} else {
		t.Log("not root: another owner is not tested")
	}
	for i, change := range changes {
		path := write(t, `max_time = "1h"`)
		must(t, change(path))
		if got, err := LoadPolicy(path); err != nil || got.Trusted || got.MaxTime != time.Hour {
			t.Errorf("change %d: got %+v, %v", i, got, err)
		}
	}
}

func TestLinksCountOnlyInAPrivateDirectory(t *testing.T) {
	for _, link := range []func(string, string) error{os.Symlink, os.Link} {
		dir := t.TempDir()
		path := filepath.Join(dir, "config.toml")
		must(t, link(write(t, fullPolicy), path))
		must(t, os.Chmod(dir, 0o755))
		_, err := LoadPolicy(path)
		must(t, err)
		must(t, os.Chmod(dir, 0o777))
		_, err = LoadPolicy(path)
		wantError(t, err, "it is a link")
	}
}

func TestPolicyThatIsNoSmallFile(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	must(t, unix.Mkfifo(fifo, 0o600))
	for path, want := range map[string]string{
		fifo: "not a plain file", t.TempDir(): "not a plain file",
		write(t, strings.Repeat("#", maxFileBytes+1)): "over 256 KiB",
	} {
		_, err := LoadPolicy(path)
		wantError(t, err, want)
	}
}

func personal(t *testing.T, text string) (Personal, error) {
	t.Setenv("XDG_CONFIG_HOME", filepath.Dir(filepath.Dir(write(t, text))))
	return LoadPersonal()
}

func TestPersonal(t *testing.T) {
	got, err := personal(t, "hosts = ['a', 'b']\nslurm = true\nsnapshot = true\nslurm_args = ['-p', "+
		"'gpu']\n[notify]\ncommand = ['cat']\nwebhook = 'https://example.com/a'\n[hook]\npatterns = ['x*']")
	got.Path = filepath.Base(got.Path)
	if err != nil || fmt.Sprint(got) != "{config.toml true [-p gpu] true {[cat] https://example.com/a} [x*] [a b]}" {
		t.Errorf("got %v, %v", got, err)
	}
	for text, want := range map[string]string{
		"webhook = ''":           "did you mean webhook under [notify]?",
		"[notify]\nslurm = true": `line 2: unknown key "notify.slurm"; did you mean slurm, above the first [table]?`,
		"[hooks]":                "did you mean [hook]?",
		"notify = true":          "write [notify] on a line of its own",
		"\nnotify = {x = 1}":     "line 2",
	} {
		_, err := personal(t, text)
		wantError(t, err, want)
	}
}

func TestPersonalWithoutAHome(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", "")
	for _, home := range []string{"", "/dev/null", filepath.Join(t.TempDir(), "gone")} {
		t.Setenv("HOME", home)
		if got, err := LoadPersonal(); err != nil || got.Path != "" {
			t.Errorf("%q: got %v, %v", home, got, err)
		}
	}
}

func TestErrorsNeverShowTheWebhook(t *testing.T) {
	for _, line := range []string{
		"webhook = URL", `webhook = "URL`, `webhook = "xURL"`, `webhook = ["URL"]`, `webhok = "URL"`, `command = "URL"`,
		"URL", `"URL" = 1`, "'URL' = 1\n'URL' = 2",
	} {
		_, err := personal(t, "[notify]\n"+strings.ReplaceAll(line, "URL", "https://example.com/s3cret"))
		if err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(fullPolicy)
	f.Add("[users.\"a\\n\"]\nshare = 0\n[groups.b]\nuntil = 2027-01-15")
	f.Add("[notify]\n'a'.\"b\\n\" = {c = [1]}\n[[hook]]")
	f.Fuzz(func(t *testing.T, text string) {
		for _, err := range []error{new(Policy).decode(text), new(Personal).decode(text)} {
			if err != nil && strings.ContainsAny(err.Error(), "\n\x1b") {
				t.Errorf("not one safe line: %q", err)
			}
		}
	})
}
