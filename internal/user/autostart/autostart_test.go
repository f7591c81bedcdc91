package autostart

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHome(t *testing.T) (home, units string) {
	t.Helper()
	home = t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("XDG_STATE_HOME", "")
	return home, filepath.Join(home, ".config/systemd/user")
}

func TestEachPoolIsEnabledAndDisabledAlone(t *testing.T) {
	_, units := newHome(t)
	t.Setenv("XDG_STATE_HOME", "/state")
	for _, pool := range []string{"", "", "/pool", "/pool/"} {
		_, err := Enable("/bin/gpurun", pool)
		must(t, err)
	}
	for _, want := range []string{"removed ", "autostart was already off"} {
		if notes, err := Disable(""); err != nil || !strings.HasPrefix(notes[0], want) {
			t.Errorf("got %q, %v; want %q", notes, err, want)
		}
	}
	links, _ := filepath.Glob(filepath.Join(units, wantsDir, "*"))
	files, _ := filepath.Glob(filepath.Join(units, "*gpurun*"))
	if len(links) != 1 || len(files) != 1 {
		t.Fatalf("left %q and %q", links, files)
	}
	text, err := os.ReadFile(links[0])
	must(t, err)
	for _, want := range []string{
		`ExecStart="/bin/gpurun" --restore`, `Environment="GPURUN_DIR=/pool"`, `Environment="XDG_STATE_HOME=/state"`,
		"Type=oneshot", "RemainAfterExit=yes", "KillMode=control-group", "WantedBy=default.target",
	} {
		if !slices.Contains(strings.Split(string(text), "\n"), want) {
			t.Errorf("no line %s in:\n%s", want, text)
		}
	}
}

func TestSystemdAcceptsTheUnitAndReadsOddPathsBack(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skip("systemd-analyze is not installed, so the unit was not verified")
	}
	for _, odd := range []string{"plain", "a b%h;é", `q"u'o\te $HOME ${X} %u`} {
		home, units := newHome(t)
		executable, pool := filepath.Join(home, odd), filepath.Join(home, "pool", odd)
		must(t, os.WriteFile(executable, []byte("#!/bin/sh\n"), 0o700))
		_, err := Enable(executable, pool)
		must(t, err)
		verify := func(level string) string {
			cmd := exec.Command("systemd-analyze", "--user", "--man=no", "verify", filepath.Join(units, unitName(pool)))
			cmd.Env = []string{"HOME=" + home, "XDG_RUNTIME_DIR=" + t.TempDir(), "SYSTEMD_LOG_LEVEL=" + level, "LANG=C.UTF-8"}
			out, err := cmd.CombinedOutput()
			if err != nil {
				t.Errorf("%q: %v\n%s", odd, err, out)
			}
			return string(out)
		}
		if out := verify("info"); strings.Contains(out, "gpurun") {
			t.Errorf("%q: systemd complains:\n%s", odd, out)
		}
		if dump := verify("debug"); !strings.Contains(dump, "Environment: GPURUN_DIR="+pool+"\n") {
			t.Errorf("systemd did not read %q back:\n%s", pool, dump)
		}
	}
}

func TestProgramThatSystemdWouldRefuseIsAnArgument(t *testing.T) {
	const want = `/bin/sh -c 'exec "$$0" --restore' "/it's/$$x \"%%\\"`
	if got := commandLine(`/it's/$x "%\`); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestUnprintablePathIsRefusedAndNothingIsWritten(t *testing.T) {
	home, _ := newHome(t)
	for _, paths := range [][2]string{{"/bin/a\nb", ""}, {"/bin/gpurun", "/a\nb"}, {"/bin/gpurun", "/\xff"}} {
		if _, err := Enable(paths[0], paths[1]); err == nil {
			t.Errorf("accepted %q", paths)
		}
	}
	if entries, _ := os.ReadDir(home); len(entries) > 0 {
		t.Errorf("created %v", entries)
	}
}

func TestAnotherUsersHomeIsRefused(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a directory to another user")
	}
	home, _ := newHome(t)
	must(t, os.Chown(home, 4321, 4321))
	if _, err := Enable("/bin/gpurun", ""); err == nil || !strings.Contains(err.Error(), "uid 4321") {
		t.Errorf("got %v", err)
	}
}

func TestAdviceNamesWhatIsMissing(t *testing.T) {
	root := t.TempDir()
	if notes := advice(root, "me"); len(notes) != 2 || !strings.Contains(notes[0], "systemd is not running") {
		t.Errorf("got %q", notes)
	}
	linger := filepath.Join(root, "var/lib/systemd/linger")
	must(t, errors.Join(os.MkdirAll(filepath.Join(root, "run/systemd/system"), 0o755), os.MkdirAll(linger, 0o755)))
	if notes := advice(root, "me"); len(notes) != 1 || !strings.HasSuffix(notes[0], "loginctl enable-linger me") {
		t.Errorf("got %q", notes)
	}
	must(t, os.WriteFile(filepath.Join(linger, "me"), nil, 0o644))
	if notes := advice(root, "me"); notes != nil {
		t.Errorf("got %q", notes)
	}
}

func TestUnitOfTheLastReleaseIsMendedAndKeepsItsUsersLines(t *testing.T) {
	_, units := newHome(t)
	released, err := os.ReadFile("../../test/guest/testdata/root/srv/released.service")
	must(t, err)
	must(t, os.MkdirAll(units, 0o700))
	const own = "# mine\n"
	path := filepath.Join(units, unitName("/pool"))
	must(t, os.WriteFile(path, append(released, own...), 0o644))
	must(t, Upgrade())
	got, err := os.ReadFile(path)
	must(t, err)
	if want, _ := unitText("/usr/bin/gpurun", nil); string(got) != want+own {
		t.Errorf("got:\n%s\nwant:\n%s", got, want+own)
	}
}
