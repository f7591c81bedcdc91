package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"gpurun/internal/gpu"
)

// Bed is one test's machine: its own gpurun directory, home and GPUs.
type Bed struct {
	Dir string   // where commands run; every uid may write there
	Env []string // nothing but PATH comes from outside
	t   T
}

// New makes a Bed with gpurun on its PATH and no driver. When the test ends, its
// processes are killed, and a data race in any of them fails it.
func New(t T) *Bed {
	t.Helper()
	Binary(t)
	return newBed(t, tempDir(t))
}

func tempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp(root, "")
	check(t, err)
	check(t, os.Chmod(dir, 0o755))
	return dir
}

func newBed(t T, dir string) *Bed {
	t.Helper()
	b := &Bed{Dir: dir, t: t}
	for _, shared := range []string{dir, b.Path(".race"), b.Path(".tmp")} {
		check(t, errors.Join(os.MkdirAll(shared, 0o777), os.Chmod(shared, 0o777)))
	}
	b.Env = append(b.home("home", os.Getuid(), os.Getgid()),
		marker+dir,
		"PATH="+binDir()+":"+hostPath,
		"GPURUN_DIR="+b.Path("pool"),
		"TMPDIR="+b.Path(".tmp"),
		"TZ=UTC",
		"SHELL=/bin/sh", // for tmux, if the account has no shell
		"GORACE=atexit_sleep_ms=0 log_path="+b.Path(".race/report"),
	)
	// With no scenario, the fake hides this machine's real GPUs.
	if builtWith("CGO_ENABLED", "1") && gpu.Installed() {
		b.Setenv("LD_LIBRARY_PATH", FakeDriver(t))
	}
	t.Cleanup(b.cleanUp)
	return b
}

// home makes a home directory, and returns the variables that point into it.
func (b *Bed) home(name string, uid, gid int) []string {
	b.t.Helper()
	home := b.Path(name)
	for _, dir := range []string{home, home + "/.run"} {
		check(b.t, errors.Join(os.MkdirAll(dir, 0o700), os.Chown(dir, uid, gid)))
	}
	return []string{
		"HOME=" + home,
		"XDG_CONFIG_HOME=" + home + "/.config",
		"XDG_STATE_HOME=" + home + "/.local/state",
		"XDG_DATA_HOME=" + home + "/.local/share",
		"XDG_CACHE_HOME=" + home + "/.cache",
		"XDG_RUNTIME_DIR=" + home + "/.run",
	}
}

func (b *Bed) cleanUp() {
	if err := killMarked(func(bed string) bool { return bed == b.Dir }); err != nil {
		b.t.Errorf("%v", err)
	}
	reports, _ := os.ReadDir(b.Path(".race"))
	for _, report := range reports {
		text, _ := os.ReadFile(b.Path(".race/" + report.Name()))
		b.t.Errorf("data race in %s:\n%s", report.Name(), text)
	}
}

// Path returns the full path of a file in the Bed.
func (b *Bed) Path(name string) string { return filepath.Join(b.Dir, name) }

// Setenv sets a variable for the commands made from now on.
func (b *Bed) Setenv(key, value string) {
	b.Env = slices.DeleteFunc(slices.Clone(b.Env), func(v string) bool { return strings.HasPrefix(v, key+"=") })
	b.Env = append(b.Env, key+"="+value)
}

// Command prepares a program from the Bed's PATH to run in a session of its own.
func (b *Bed) Command(program string, args ...string) *exec.Cmd {
	return command(b.Dir, b.Env, program, args...)
}

func command(dir string, env []string, program string, args ...string) *exec.Cmd {
	cmd := &exec.Cmd{
		Args: append([]string{program}, args...), Dir: dir, Env: append(slices.Clone(env), "PWD="+dir),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	cmd.Path, cmd.Err = lookPath(env, program)
	return cmd
}

func lookPath(env []string, program string) (string, error) {
	if strings.Contains(program, "/") {
		return program, nil
	}
	var dirs string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			dirs = value
		}
	}
	for _, dir := range filepath.SplitList(dirs) {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return path, nil
		}
	}
	return program, fmt.Errorf("%s is not on the test's PATH", program)
}

// As makes cmd run as another user, whose home is home-UID. It takes root.
func (b *Bed) As(uid int, cmd *exec.Cmd) *exec.Cmd {
	b.t.Helper()
	cmd.Env = append(cmd.Env, b.home("home-"+strconv.Itoa(uid), uid, uid)...)
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
	return cmd
}

const scenarioFile = "fake-gpus"

// GPUs turns on the fake driver, or replaces its scenario. The format is in
// testdata/fakenvml/README.md; "cards 2" is enough.
func (b *Bed) GPUs(scenario string) {
	b.t.Helper()
	path := b.Path(scenarioFile)
	check(b.t, errors.Join(
		os.WriteFile(path+".new", []byte(scenario+"\n"), 0o666),
		os.Chmod(path+".new", 0o666),
		os.Rename(path+".new", path),
	))
	b.Setenv("FAKE_GPUS", path)
	b.Setenv("LD_LIBRARY_PATH", FakeDriver(b.t))
}

// Machine returns a scenario of testdata/fakenvml/machines, such as "desktop".
func Machine(t T, name string) string {
	t.Helper()
	scenario, err := os.ReadFile(filepath.Join(repo, "testdata", "fakenvml", "machines", name))
	check(t, err)
	return string(scenario)
}

// Scenario appends a line to the scenario that GPUs set.
func (b *Bed) Scenario(line string) {
	b.t.Helper()
	file, err := os.OpenFile(b.Path(scenarioFile), os.O_WRONLY|os.O_APPEND, 0)
	check(b.t, err)
	_, err = file.WriteString(line + "\n")
	check(b.t, errors.Join(err, file.Close()))
}

// Open lets through every task that runs "gate NAME", now or later.
func (b *Bed) Open(name string) {
	b.t.Helper()
	path := b.Path(name + ".gate")
	if err := syscall.Mkfifo(path, 0o644); !errors.Is(err, os.ErrExist) {
		check(b.t, err)
	}
	writer, err := os.OpenFile(path, os.O_RDWR, 0)
	check(b.t, err)
	b.t.Cleanup(func() { writer.Close() })
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
