package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// RunScripts runs each testscript file in dir, in a Bed of its own, with the
// commands that testdata/script/README.md describes. Those about machines
// run again with the build that has no cgo.
func RunScripts(t *testing.T, dir string) {
	Binary(t)
	params := scriptParams(t, dir)
	testscript.Run(t, params)
	if filepath.Base(dir) != "machines" {
		return
	}
	t.Run("static", func(t *testing.T) {
		t.Parallel()
		params.WorkdirRoot = tempDir(t)
		params.Setup = func(env *testscript.Env) error {
			err := setUpScript(env)
			env.Setenv("PATH", filepath.Dir(StaticBinary(t))+":"+env.Getenv("PATH"))
			return err
		}
		testscript.Run(t, params)
	})
}

func scriptParams(t T, dir string) testscript.Params {
	return testscript.Params{
		Dir:                dir,
		WorkdirRoot:        tempDir(t),
		RequireUniqueNames: true,
		Setup:              setUpScript,
		Condition:          condition,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"alive":     negatable(1, "NAME|PIDFILE", (*script).alive),
			"await":     plain(2, "file|grep|gone|stopped|output|json|job ...", (*script).await),
			"finish":    plain(2, "NAME STATUS", (*script).finish),
			"freeze":    plain(1, "NAME|PIDFILE", (*script).freeze),
			"orphan":    plain(0, "[SUFFIX]", (*script).orphan),
			"gpus":      plain(1, "N|MACHINE|FILE", (*script).gpus),
			"home":      plain(2, "UID apart|remote|full|read-only|hangs|works", (*script).home),
			"json":      negatable(2, "PATH VALUE [FILE]", (*script).json),
			"open":      plain(1, "GATE...", (*script).open),
			"quiet":     plain(0, "", (*script).quiet),
			"reboot":    plain(1, "KILL|TERM [NAME|PIDFILE]", (*script).reboot),
			"run":       plain(2, "[FLAGS] STATUS COMMAND...", (*script).run),
			"scenario":  plain(1, "WORD...", (*script).scenario),
			"signal":    plain(2, "[-group] SIGNAL NAME|PIDFILE", (*script).signal),
			"start":     plain(2, "[FLAGS] NAME COMMAND...", (*script).start),
			"static":    plain(0, "", (*script).static),
			"stopwatch": plain(0, "", (*script).stopwatch),
			"within":    plain(1, "DURATION", (*script).within),
		},
	}
}

func condition(name string) (bool, error) {
	switch name {
	case "root":
		return os.Geteuid() == 0, nil
	case "namespaces":
		return exec.Command("unshare", "--mount", "--pid", "--fork", "--mount-proc", "true").Run() == nil, nil
	case "race":
		return builtWith("-race", "true"), nil
	case "cgo":
		return builtWith("CGO_ENABLED", "1"), nil
	}
	return false, fmt.Errorf("unknown condition %q", name)
}

// script is the state of one running file. It is also its Bed's T.
type script struct {
	ts         *testscript.TestScript // nil until the first of our commands
	env        *testscript.Env
	bed        *Bed
	background map[string]*started
	disk       *homeDisk // nil until a home is set apart
	began      time.Time // by the stopwatch
}

type scriptKey struct{}

func setUpScript(env *testscript.Env) error {
	s := &script{env: env, background: map[string]*started{}}
	s.bed = newBed(s, env.WorkDir)
	s.Cleanup(s.checkLogs)
	env.Vars = append([]string{"WORK=" + env.WorkDir, "$=$", "devnull=" + os.DevNull}, s.bed.Env...)
	env.Values[scriptKey{}] = s
	return nil
}

func (s *script) Helper()          {}
func (s *script) Cleanup(f func()) { s.env.Defer(f) }

// Errorf serves clean-up, where testscript can no longer catch a failure.
func (s *script) Errorf(format string, args ...any) { s.env.T().Fatal(fmt.Sprintf(format, args...)) }

func (s *script) Fatalf(format string, args ...any) {
	if s.ts == nil {
		s.Errorf(format, args...)
	}
	s.ts.Fatalf(format, args...)
}

func negatable(minArgs int, usage string, do func(*script, bool, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if len(args) < minArgs {
			ts.Fatalf("expected: %s", usage)
		}
		s := ts.Value(scriptKey{}).(*script)
		s.ts = ts
		do(s, negated, args)
	}
}

func plain(minArgs int, usage string, do func(*script, []string)) func(*testscript.TestScript, bool, []string) {
	return negatable(minArgs, usage, func(s *script, negated bool, args []string) {
		if negated {
			s.Fatalf("this command does not take !")
		}
		do(s, args)
	})
}

// environ is the script's environment, which testscript has no method to list.
func (s *script) environ() []string {
	list := reflect.ValueOf(s.ts).Elem().FieldByName("env")
	env := make([]string, list.Len())
	for i := range env {
		env[i] = list.Index(i).String()
	}
	return env
}

func (s *script) gpus(args []string) {
	if _, err := strconv.Atoi(args[0]); err == nil {
		s.bed.GPUs("cards " + strings.Join(args, " "))
	} else if _, err := os.Stat(s.ts.MkAbs(args[0])); err == nil {
		s.bed.GPUs(s.ts.ReadFile(args[0]))
	} else {
		s.bed.GPUs(Machine(s, args[0]))
	}
	s.ts.Setenv("FAKE_GPUS", s.bed.Path(scenarioFile))
	s.ts.Setenv("LD_LIBRARY_PATH", FakeDriver(s))
}

func (s *script) scenario(args []string) { s.bed.Scenario(strings.Join(args, " ")) }

func (s *script) open(gates []string) {
	for _, gate := range gates {
		s.bed.Open(gate)
	}
}

func (s *script) static([]string) {
	s.ts.Setenv("PATH", filepath.Dir(StaticBinary(s))+":"+s.ts.Getenv("PATH"))
}
