package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) { Main(m) }

func TestCommands(t *testing.T) { testscript.Run(t, scriptParams(t, "testdata")) }

// recorder is a test whose failure is the result.
type recorder struct {
	log    strings.Builder
	failed bool
}

func (r *recorder) Skip(...any)     {}
func (r *recorder) Parallel()       {}
func (r *recorder) Verbose() bool   { return false }
func (r *recorder) Log(args ...any) { fmt.Fprintln(&r.log, args...) }
func (r *recorder) FailNow()        { r.failed = true; panic(r) }
func (r *recorder) Fatal(args ...any) {
	r.Log(args...)
	r.FailNow()
}

func (r *recorder) Run(_ string, f func(testscript.T)) {
	defer func() {
		if p := recover(); p != nil && p != r {
			panic(p)
		}
	}()
	f(r)
}

func TestScriptsFailWhenTheyShould(t *testing.T) {
	for text, says := range map[string]string{
		"run any sh -c 'echo goroutine 1 [running]: >&2; exit 2'":     "sh crashed",
		"run 0 sh -c 'echo goroutine 7 m=0 [idle]: >home/output.log'": "output.log shows a crash",
		"stopwatch\nwithin 1h\nrun 1 true":                            "got 0, want 1",
		"within 1h":                                                   "no stopwatch",
		"run 0 false":                                                 "got 1, want 0",
		"run 143 sh -c 'kill $$'":                                     "got SIGTERM, want 143",
		"start a true\nfinish a SIGKILL":                              "got 0, want SIGKILL",
		"start a gate g\n! alive a":                                   "alive is true",
		"run 0 echo [1]\njson 0 2":                                    "0 is 1",
		"run 0 echo {}\n! json misspelt 2":                            "misspelt is missing",
		"run 0 sh -c 'echo boom >$WORK/.race/report.1'":               "data race in report.1:\nboom",
	} {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "bad.txtar"), []byte(text+"\n"), 0o600))
		var r recorder
		testscript.RunT(&r, scriptParams(t, dir))
		if !r.failed || !strings.Contains(r.log.String(), says) {
			t.Errorf("%q should fail with %q; failed is %v, after:\n%s", text, says, r.failed, &r.log)
		}
	}
}

func TestCleanUpKillsOnlyItsOwnProcesses(t *testing.T) {
	detach := func(t *testing.T) (pid int) {
		b := newBed(t, tempDir(t))
		check(t, b.Command("sh", "-c", "setsid gate g &").Run())
		Eventually(t, "the gate", func() bool {
			text, _ := os.ReadFile(b.Path("g.pid"))
			pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
			return pid > 0
		})
		return pid
	}
	outer, inner := detach(t), 0
	t.Run("inner", func(t *testing.T) { inner = detach(t) })
	Eventually(t, "the inner test's process to end", func() bool { return !Alive(inner) })
	if !Alive(outer) {
		t.Error("another test's process was killed")
	}
}

func TestEnvironmentIsNotInherited(t *testing.T) {
	for _, name := range []string{"CUDA_VISIBLE_DEVICES", "GPURUN_DIR", "GPURUN_JOB_ID", "SLURM_JOB_ID", "XDG_STATE_HOME"} {
		t.Setenv(name, "leaked")
	}
	b := newBed(t, tempDir(t))
	env, err := b.Command("env").Output()
	check(t, err)
	if strings.Contains(string(env), "leaked") || !strings.Contains(string(env), "GPURUN_DIR="+b.Dir) {
		t.Errorf("the environment is:\n%s", env)
	}
}

func TestJSONPath(t *testing.T) {
	const document = `{"jobs": [{"id": 1, "name": "a", "pid": null}, {"id": 20000000, "name": "<b>"}]}`
	for path, want := range map[string]string{
		"jobs.len":       "2",
		"jobs.0.pid":     "null",
		"jobs.1.pid":     "missing",
		"jobs.2":         "missing",
		"jobs.-1.id":     "20000000",
		"jobs.name=a.id": "1",
		"jobs.id=3.name": "missing",
		"jobs.*.name":    `["a","<b>"]`,
	} {
		if got, err := JSONPath(document, path); got != want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", path, got, err, want)
		}
	}
	if _, err := JSONPath(document+" warning", "jobs"); err == nil {
		t.Error("text after the JSON went unnoticed")
	}
}
