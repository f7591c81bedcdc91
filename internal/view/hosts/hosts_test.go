package hosts

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"
	"unicode"

	"gpurun/internal/test/testbed"
	"gpurun/internal/view/usage"
	"gpurun/status"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func safe(t *testing.T, text string) {
	t.Helper()
	if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
		t.Errorf("a terminal would obey %q", text)
	}
}

// fleetIn waits long, so that a busy machine fails no test. It changes PATH.
func fleetIn(t *testing.T, lab *testbed.Lab, names ...string) *Fleet {
	t.Setenv("PATH", lab.Path("bin")+":"+os.Getenv("PATH"))
	f, err := New(names)
	must(t, err)
	f.patience = testbed.Patience
	return f
}

func machine(t *testing.T, scenario string) *testbed.Bed {
	b := testbed.New(t)
	b.GPUs(scenario)
	return b
}

const emptyReport = `echo '{"version": 1}'`

func TestNames(t *testing.T) {
	for name, good := range map[string]bool{
		"gpu1": true, "me@gpu-1.lab": true, "me@ad.lab@gpu1": true, "::1": true,
		"": false, "-v": false, "-oProxyCommand=x": false, "me@-v": false, "-l@gpu1": false, "a b": false, "a;b": false,
		"$(a)": false, "a\n": false, "a`b`": false,
	} {
		if _, err := New([]string{name}); (err == nil) != good {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestEachKindOfTroubleGetsItsLine(t *testing.T) {
	lab := testbed.NewLab(t)
	lab.Dead("down", false)
	lab.Host("bare", testbed.New(t), "mkdir bin; ln -s /bin/sh bin; PATH=$PWD/bin")
	lab.Impostor("refusing", `printf 'gpurun: no \033[2J\233way\n' >&2; exit 125`)
	lab.Impostor("chatty", "echo hello")
	lab.Impostor("flood", "exec cat /dev/zero")
	lab.Impostor("future", `echo '{"version": 2}'`)
	lab.Impostor("mistyped", `echo '{"version": 1, "gpus": "many"}'`)
	lab.Impostor("hostile", `printf '%s\n' '{"version": 1, "warnings": ["\u001b]0;x\u0007"], "gpus": [{"state": "\u009b2J\n"}],
		"jobs": [{"state": "waiting", "user": "\u202eeve", "command": ["\u001b[2J"], "reason": "a\rb"}]}'`)
	lab.Host("noisy", machine(t, "cards 1"), `echo '{ welcome'; printf 'no newline'`)
	lab.Options("noisy", "RequestTTY force\nRemoteCommand tmux")
	answers := fleetIn(t, lab, "down", "bare", "refusing", "chatty", "flood", "future", "mistyped", "hostile", "noisy",
		"noisy").Status()
	text := RenderStatus(answers, status.Screen{})
	contains(t, text, "Free GPUs: 1 on noisy. Not known: down, bare,",
		"\ndown: cannot reach it: connect to host 127.0.0.1 port", "Connection refused\n",
		"\nbare: gpurun is not installed there", "\nrefusing: gpurun there exited with 125: no \\x1b[2J",
		"\nchatty: what it sent is not a report",
		"\nflood: it sent over 32 MiB", "\nfuture: its report is of version 2", "\nmistyped: what it sent is not",
		`warning: \x1b]0;x\a`, `\u202eeve`)
	safe(t, text)
}

func TestItNeverPrompts(t *testing.T) {
	lab := testbed.NewLab(t)
	lab.Impostor("fine", emptyReport)
	lab.Options("stranger", "HostKeyAlias unknown")
	lab.Options("keyless", "PubkeyAuthentication no")
	lab.Options("beyond", "ProxyJump keyless")
	must(t, os.WriteFile(lab.Path("askpass"), []byte("#!/bin/sh\ntouch \"$0.ran\"\nexit 1\n"), 0o755))
	t.Setenv("SSH_ASKPASS", lab.Path("askpass"))
	t.Setenv("SSH_ASKPASS_REQUIRE", "force")
	text := RenderStatus(fleetIn(t, lab, "fine", "stranger", "keyless", "beyond").Status(), status.Screen{})
	contains(t, text, "== fine ==", "stranger: cannot reach it: Host key verification failed", "Permission denied",
		"beyond: cannot reach it")
	if _, err := os.Stat(lab.Path("askpass.ran")); err == nil {
		t.Error("it asked for a password")
	}
}

func TestHostsAreAskedAtOnceOverOneConnectionEach(t *testing.T) {
	lab := testbed.NewLab(t)
	for _, name := range []string{"a", "b"} { // neither answers until both are asked
		lab.Impostor(name, "touch "+name+"; until [ -e a -a -e b ]; do sleep 0.05; done; "+
			`printf '{"version": 1, "warnings": ["%s"]}' "$3"`)
	}
	f := fleetIn(t, lab, "a", "b")
	for _, word := range []string{"plain", "it's $(touch c) `touch c`; *"} {
		for _, a := range Ask[status.Report](f, "--status", word) {
			if a.Report == nil || a.Report.Warnings[0] != word {
				t.Errorf("got %+v", a)
			}
		}
	}
	if count := lab.Connections.Load(); count != 2 {
		t.Errorf("%d connections", count)
	}
}

func TestASlowHostIsWaitedForOnceAndComesBack(t *testing.T) {
	lab := testbed.NewLab(t)
	lab.Dead("silent", true)
	lab.Impostor("stuck", "until [ -e mended ]; do sleep 0.05; done; "+emptyReport)
	f := fleetIn(t, lab, "silent", "stuck")
	f.patience, f.retryAfter = 200*time.Millisecond, 0
	contains(t, RenderStatus(Ask[status.Report](f), status.Screen{}), "No host has given", "silent: no answer within 200ms",
		"stuck: no answer within 200ms")
	f.patience = time.Hour // were they waited for again, this would hang
	contains(t, RenderStatus(Ask[status.Report](f), status.Screen{}), "silent: no answer", "stuck: no answer")
	must(t, os.WriteFile(lab.Path("home/mended"), nil, 0o600))
	testbed.Eventually(t, "the host", func() bool { return Ask[status.Report](f)[1].Report != nil })
}

func TestTheCommand(t *testing.T) {
	released := testbed.FirstReleased(t)
	lab := testbed.NewLab(t)
	busy, old := machine(t, "cards 2"), machine(t, "cards 3")
	must(t, busy.Command("gpurun", "-d", "--name", "training", "gate", "hold").Run())
	must(t, old.Command(released, "true").Run())
	lab.Host("a", busy, "")
	lab.Host("old", old, `mkdir -p .local/bin; ln -sf "$(command -v `+released+
		`)" .local/bin/gpurun; mkdir -p sh; ln -sf /bin/sh sh; PATH=$PWD/sh`)
	lab.Dead("down", false)
	gpurun := func(code int, args ...string) (text string) {
		t.Helper()
		testbed.Eventually(t, "answers in time", func() bool {
			cmd := lab.Command("gpurun", args...)
			out, _ := cmd.CombinedOutput()
			if text = string(out); strings.Contains(text, "no answer within") {
				return false
			} else if cmd.ProcessState.ExitCode() != code {
				t.Errorf("%v: %v\n%s", args, cmd.ProcessState, text)
			}
			return true
		})
		return text
	}
	at := func(document, path, want string) {
		t.Helper()
		if got, err := testbed.JSONPath(document, path); got != want {
			t.Errorf("%s is %s, %v; want %s", path, got, err, want)
		}
	}

	text := gpurun(0, "--status", "--hosts", "a,old,down")
	if !strings.HasPrefix(text, "Free GPUs: 3 on old, 1 on a. Not known: down.\n") {
		t.Errorf("got %s", text)
	}
	contains(t, text, "== a ==\n2 GPUs: 1 busy, 1 free.", "training", "== old ==\n3 GPUs: 3 free.")
	document := gpurun(0, "--hosts=a,down", "--status", "--json")
	at(document, "version", "1")
	at(document, "hosts.*.host", `["a","down"]`)
	at(document, "hosts.0.error", "null")
	at(document, "hosts.0.report.jobs.*.name", `["training"]`)
	at(document, "hosts.1.report", "null")
	contains(t, gpurun(125, "--hosts", "down"), "No host has given its status.\ndown: cannot reach it")

	contains(t, gpurun(125, "--status", "--hosts"), "names no machine")
	must(t, os.MkdirAll(lab.Path("home/.config/gpurun"), 0o700))
	settings := func(text string) {
		must(t, os.WriteFile(lab.Path("home/.config/gpurun/config.toml"), []byte(text), 0o600))
	}
	settings(`hosts = ["a", "old"]`)
	contains(t, gpurun(0, "--hosts", "--usage", "--since", "2h"), "Free GPUs: 3 on old", "== old ==\nUse in the last 2h",
		"== a + old ==")
	at(gpurun(0, "--usage", "--hosts", "-q", "--json"), "hosts.*.report.total.jobs", "[1,1]")
	contains(t, gpurun(0, "--status", "--hosts", "--user", "0"), "== a ==",
		"old: gpurun there exited with 125: --user goes only with")

	connections := lab.Connections.Load()
	settings(`hosts = ["a", "-v"]`)
	for want, line := range map[string]string{
		`config.toml: hosts: "-v" is not`: "--status --hosts", `"-oProxyCommand=x" is not`: "--hosts -oProxyCommand=x",
		`"-v" is not`:         "--hosts=a,-v",
		"only shows machines": "--hosts a touch ran", "ssh HOST gpurun --release": "--hosts a --status --release 0",
		"ssh HOST gpurun --cancel": "--hosts a --cancel 1",
		"takes one list":           "--status --hosts a old", "use --json": "--usage --csv --hosts a",
		"needs a terminal": "--watch --hosts a",
	} {
		contains(t, gpurun(125, strings.Fields(line)...), want)
	}
	if _, err := os.Stat(lab.Path("pool")); err == nil || lab.Connections.Load() != connections {
		t.Error("it opened this machine's queue, or connected for a line that it refused")
	}

	watch := lab.Command("sh", "-c", "TERM=xterm script -qefc 'stty cols 100 rows 40; gpurun --watch --hosts a,down' screen")
	keys, err := watch.StdinPipe()
	must(t, err)
	must(t, watch.Start())
	await := func(text string) {
		testbed.Eventually(t, text, func() bool {
			shown, _ := os.ReadFile(lab.Path("screen"))
			return strings.Contains(string(shown), text)
		})
	}
	await("Free GPUs: 1 on a. Not known: down.")
	busy.Open("hold")
	await("Free GPUs: 2 on a.")
	_, err = keys.Write([]byte("q"))
	must(t, err)
	must(t, watch.Wait())
}

func TestSum(t *testing.T) {
	report := func(users string) Answer[usage.Report] {
		r, err := decode[usage.Report]([]byte(`{"version": 1, "users": [` + users + `]}`))
		must(t, err)
		return Answer[usage.Report]{Report: r}
	}
	sum, names := Sum([]Answer[usage.Report]{
		report(`{"user": "al", "jobs": 3, "gpu_hours": 1, "mean_wait_seconds": 10, "max_wait_seconds": 20}, {"user": "bo", "gpu_hours": 2}`), {},
		report(`{"user": "al", "jobs": 1, "gpu_hours": 4, "mean_wait_seconds": 50, "max_wait_seconds": 50, "idle_gpu_hours": 2}`),
	})
	al := sum.Users[0]
	if len(names) != 2 || sum.Total.GPUHours != 7 || al.GPUHours != 5 || *al.MeanWaitSeconds != 20 ||
		*al.MaxWaitSeconds != 50 || *al.IdleGPUHours != 2 || al.EnergyJoules != nil {
		t.Errorf("got %+v", sum)
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(`"users": [{"user": "\u001b", "gpu_hours": 1, "idle_gpu_hours": -5}]`)
	f.Add(`"users": [{"gpu_hours": 1e-320, "idle_gpu_hours": 1e308, "energy_joules": 1e308}, {"gpu_hours": 1e308, "mean_wait_seconds": -1e308}]`)
	f.Add(`"users": [{"gpu_hours": 0}, {"gpu_hours": 5, "idle_gpu_hours": 1}, null]`)
	f.Add(`"gpus": [{"index": -1, "mig": -2, "memory_total_mib": 0}], "jobs": [{"gpus": [-1], "sweep": {}, "slurm": {}}, {"gpus": [-1]}, null]`)
	f.Add(`"jobs": [{"state": "waiting", "name": "` + strings.Repeat("x", 1<<20) + `"}` +
		strings.Repeat(`, {"state": "waiting"}`, 30) + `]`)
	f.Add(`"from": "2026-01-01T00:00:00+24:00"`)
	f.Fuzz(func(t *testing.T, fields string) {
		output := []byte(`{"version": 1, ` + fields + `}`)
		now, use := []Answer[status.Report]{{Error: new("")}}, []Answer[usage.Report]{{Error: new("")}, {Error: new("")}}
		now[0].Report, _ = decode[status.Report](output)
		use[0].Report, _ = decode[usage.Report](output)
		use[1] = use[0]
		for _, s := range []status.Screen{{}, {Width: 40}} {
			text := RenderStatus(now, s) + RenderUsage(now, use, s)
			if safe(t, text); len(text) > 1<<19 && strings.Count(text, "\n") < 50 {
				t.Errorf("%d bytes", len(text))
			}
		}
		sum, _ := Sum(use)
		_, err := json.Marshal(sum)
		must(t, err)
	})
}
