package web

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/shareddir"
	"gpurun/internal/test/testbed"
)

// record puts jobs into the history, as if they had run on GPU 0.
func (s *site) record(records ...history.Line) {
	dir, err := shareddir.Open(s.Path("pool"))
	must(s.t, err)
	defer dir.Close()
	for _, r := range records {
		r.Num, r.GPUs, r.Started = 1, []string{"0"}, r.Ended.Add(-r.Ran)
		if r.Submitted.IsZero() {
			r.Submitted = r.Started
		}
		must(s.t, history.Append(dir, r))
	}
}

const nameless = 54321 // a uid

// lastNight has a job of each kind of end, and two sweeps. Sweep 106 began two days ago.
func (s *site) lastNight() {
	ago := func(minutes time.Duration) time.Time { return time.Now().Add(-minutes * time.Minute) }
	restored := ago(65)
	s.record(
		history.Line{
			ID: 106, Run: 1, Ended: ago(2800), State: history.Failed, ExitCode: new(1),
			Params: []string{"lr=0.1", "model=<b>big</b>"},
		},
		history.Line{ID: 101, Ended: ago(90), State: history.Failed, ExitCode: new(3), UID: nameless},
		history.Line{ID: 102, Ended: ago(80), State: history.Cancelled},
		history.Line{ID: 103, Ended: ago(70), State: history.TimedOut},
		history.Line{ID: 104, Ended: ago(60), State: history.Lost, Submitted: restored},
		history.Line{ID: 104, Ended: ago(50), State: history.Succeeded, Submitted: restored},
		history.Line{ID: 105, Run: 1, Ended: ago(42), State: history.Succeeded},
		history.Line{ID: 105, Run: 2, Ended: ago(41), State: history.Cancelled},
		history.Line{ID: 105, Ended: ago(40), State: history.Failed, Runs: 2, RunsFailed: 1, Reason: "1 of 2 runs failed"}, // as the last release has it
		history.Line{ID: 106, Run: 2, Ended: ago(31), State: history.Succeeded, Params: []string{"lr=0.01", "model=small"}},
		history.Line{ID: 106, Ended: ago(30), State: history.Failed, Runs: 2, RunsFailed: 1, Submitted: ago(2900)},
	)
}

func TestResults(t *testing.T) {
	s := newSite(t)
	s.lastNight()
	for query, want := range map[string]string{
		"since=24h": "[106,105,104,103,102,101]", "since=24h&failed=1": "[106,103,101]", "user=54321": "[101]",
		"since=45m&last=1": "[106]",
		"sweep=106":        "[106,106]", "sweep=105&failed=1": "[]", "sweep=101": "[]",
	} {
		s.equal(query+s.at(s.get("/api/results?"+query), "jobs.*.id"), query+want)
	}
	day := s.get("/api/results?since=24h&last=2")
	s.equal(s.at(day, "matched")+s.at(day, "jobs.*.state")+s.at(day, "tallies.106.failed")+s.at(day, "tallies.105.cancelled"),
		`6["failed","cancelled"]11`)
	s.equal(s.at(s.get("/api/results?sweep=106"), "jobs.*.params.lr"), `["0.1","0.01"]`)
}

// printingJobs leaves a failed job and a running one, whose output is "confidential".
func printingJobs(t *testing.T, b *testbed.Bed) {
	b.Setenv("NOTE", "confidential")
	must(t, b.Command("sh", "-c",
		`gpurun -d sh -c 'echo "OddError: $NOTE"; exit 3'; gpurun --wait 1; gpurun -d sh -c 'echo $NOTE; exec gate hold'`).Run())
	testbed.Eventually(t, "the job", func() bool { _, err := os.Stat(b.Path("hold.pid")); return err == nil })
}

func (s *site) servesNoOutput(paths ...string) {
	for _, path := range paths {
		if body := s.get(path); strings.Contains(body, "confidential") || strings.Contains(body, "output.log") {
			s.t.Errorf("%s serves output: %s", path, body)
		}
	}
}

func TestNoOutputIsServed(t *testing.T) {
	s := newSite(t)
	printingJobs(t, s.Bed)
	s.equal(s.at(s.get("/api/results"), "jobs.*.exit_code"), "[3]")
	s.servesNoOutput("/api/status", "/api/results", "/api/history", "/api/history?since=1h")
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.await(fmt.Sprintf("(document.querySelector(%q).click(), true)", selector))
}

// awaitColumn waits until the cells of a table's column, counted from 1, have this text.
func (b *browser) awaitColumn(id string, column int, text string) {
	b.t.Helper()
	b.awaitAll(fmt.Sprintf("#%s td:nth-child(%d)", id, column), strings.Split(text, ",")...)
}

func (b *browser) press(key string, code int) {
	for _, kind := range []string{"rawKeyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", object{"type": kind, "key": key, "windowsVirtualKeyCode": code})
	}
}

func (b *browser) hasNoComplaints() {
	if len(b.complaints) > 0 {
		b.t.Errorf("the browser complained: %s", b.complaints)
	}
}

func TestResultsAndTimelineInABrowser(t *testing.T) {
	program := findChromium(t)
	s := newSite(t)
	for i := range 96 {
		s.record(history.Line{
			ID: int64(i + 1), Ended: time.Now().Add(time.Duration(i-200) * 30 * time.Minute), Ran: 20 * time.Second,
			State: history.Succeeded, UID: nameless + 1,
		})
	}
	s.record(history.Line{
		ID: 100, Ended: time.Now().Add(-30 * time.Hour), Ran: 5 * time.Hour, State: history.Succeeded, Name: "long",
	})
	s.lastNight()
	b := openBrowser(s, program)
	b.awaitColumn("results", 3, "failed,cancelled,succeeded,timed out,cancelled,failed")
	b.awaitAll("#results td:nth-child(6)",
		"1 of 2 succeeded, 1 failed1 × exit code 1", "1 of 2 succeeded, 1 cancelled", "", "", "", "exit code 3")
	b.click("#results a")
	b.awaitText("runs", "1 run: exit code 1")
	b.awaitAll(`#runs [data-label="model"]`, "<b>big</b>", "small")
	b.click("#runs .close")
	b.await(`chosen("sweep") === ""`)
	b.click("#failed")
	b.awaitColumn("results", 1, "106,103,101")
	b.evaluate(`byID("user").value = "54321"; byID("user").dispatchEvent(new Event("change"))`)
	b.awaitColumn("results", 1, "101")

	b.click(`#periods [value="7d"]`)
	b.awaitText("period", "7d")
	b.await(`parseFloat(document.querySelector(".span.sparse").style.getPropertyValue("--held")) < 2 && document.querySelectorAll(".span").length === 2`)
	const colors = `[...document.querySelectorAll(".span, #results .user")].map((node) => node.style.getPropertyValue("--user")).join()`
	before := b.evaluate(colors)
	b.evaluate(`window.old = true; location.reload()`)
	b.await(fmt.Sprintf(`!window.old && %s === %q && byID("failed").checked && byID("user").value === "54321"`, colors, before))
	b.await(`document.querySelector('[aria-pressed="true"]').value === "7d"`)

	b.evaluate(`byID("ahead").focus()`)
	b.press("Tab", 9)
	b.awaitText("picked", "Job 1 and 95 more, 32m in all")
	b.press("ArrowRight", 39)
	b.awaitText("picked", "Job 100: long")
	b.evaluate(`window.focused = document.activeElement; window.was = focused.style.right; choose("period", "30d")`)
	b.await(`focused.style.right !== was && document.activeElement === focused`)
	b.press("Home", 36)
	b.press("Tab", 9)
	b.await(`document.activeElement === byID("user")`)

	must(t, os.Rename(s.Path("pool/history.jsonl"), s.Path("pool/aside")))
	must(t, os.Symlink("aside", s.Path("pool/history.jsonl")))
	b.click(`#periods [value="1h"]`)
	b.awaitText("trouble", "totals are too low")
	b.hasNoComplaints()
}

func TestQueueAndTroubleInABrowser(t *testing.T) {
	program := findChromium(t)
	s := newSite(t)
	s.gpurun("-d", "--each", "x=1,2,3,4", "--max-parallel", "2", "sh", "-c", "test {x} != 1 && exec gate run{x}")
	testbed.Eventually(t, "run 3", func() bool { _, err := os.Stat(s.Path("run3.pid")); return err == nil })
	s.gpurun("--cancel", "1.2")
	b := openBrowser(s, program)
	b.awaitText("sweeps", "0 of 4 succeeded, 1 failed, 1 cancelled, 2 running") // its last run has started
	b.awaitColumn("results", 1, "1.1")
	b.click("#sweeps a")
	b.awaitAll(`#runs [data-label="x"]`, "1", "3", "4", "2")
	b.awaitAll("#runs .badge", "failed", "running", "running", "cancelled")
	b.press("Escape", 27)
	b.await(`chosen("sweep") === ""`)

	// More would only take longer: the table is cut at 20.
	must(t, s.Command("sh", "-c",
		`for i in $(seq 22); do gpurun -d --name `+strings.Repeat("a-long-name-", 10)+`seed$i true; done`).Run())
	b.awaitText("queue", "20 of 22 are shown")
	b.evaluate(`byID("find").focus()`)
	b.call("Input.insertText", object{"text": "SEED22"})
	b.awaitColumn("queue", 1, "23")
	b.evaluate(`byID("find").value = ""; drawStatus()`)
	b.click("#queue .more")
	b.awaitText("queue", "seed22")

	b.becomePhone()
	b.awaitText("queue", strings.Repeat("a-long-name-", 10)+"seed1")
	b.await(`document.documentElement.scrollWidth <= 360 && [...document.querySelectorAll("code")].every((code) => code.scrollWidth <= code.clientWidth)`)

	for today, want := range map[string]string{
		"2099-01-02": "09:00,17:00", "2099-01-01": "Jan 2 09:00,Jan 2 17:00",
		"2098-01-02": "Jan 2, 2099 09:00,Jan 2, 2099 17:00",
	} {
		// In one go, since the next status sets the clock right.
		got := b.evaluate(`clockOffsetMs = Date.parse("` + today + `T08:00:00Z") - Date.now();
			report.jobs = report.jobs.filter((job) => job.id !== 99);
			report.jobs.push({ ...report.jobs.at(-1), id: 99, reserved_from: "2099-01-02T09:00:00Z", reserved_until: "2099-01-02T17:00:00Z" }); drawStatus();
			[...document.querySelectorAll('#calendar :is(td:first-child, [data-label="From"], [data-label="Until"])')].map((cell) => cell.textContent) +
				" / " + byID("summary").textContent.match(/\d+ jobs waiting/)`)
		s.equal(fmt.Sprint(got), "booking 99,"+want+" / 22 jobs waiting")
	}

	b.evaluate("scrollTo(0, 2000)")
	must(t, proc.Child(s.server.Process.Pid).Signal(syscall.SIGSTOP))
	b.awaitText("trouble", "is not answering") // its words until the request times out
	b.await(`scrollY > 1000 && byID("trouble").getBoundingClientRect().top >= 0`)
	must(t, proc.Child(s.server.Process.Pid).Signal(syscall.SIGCONT))
	b.await(`byID("trouble").textContent === "" && byID("pulse").textContent === "Live"`)
	b.hasNoComplaints()
}

func TestHostsInABrowser(t *testing.T) {
	program := findChromium(t)
	t.Parallel()
	lab, a, other := testbed.NewLab(t), testbed.New(t), testbed.New(t)
	a.GPUs("cards 2")
	other.GPUs("cards 2")
	printingJobs(t, a)
	must(t, other.Command("sh", "-c", "gpurun -d --each x=1,2 true && gpurun --wait 1").Run())
	lab.Host("a", a, "")
	lab.Host("b", other, "")
	lab.Dead("down", false)
	lab.Impostor("odd", `echo '{"version": 1, "warnings": ["confidential"], "gpus": [{"state": "<img src=x>"}],
		"jobs": [{"id": 7, "state": "waiting", "last_output": "confidential", "cause": "confidential"}]}'`)
	s := serve(t, lab.Bed, "--hosts", "a,b,down,odd")
	b := openBrowser(s, program)
	b.awaitText("summary", "Free GPUs: 2 on b, 1 on a. Not known: down.")
	b.awaitText("warnings", "down: cannot reach it")
	b.awaitText("gpus", "<img src=x>")
	b.await(`document.querySelectorAll("#gpus code").length === 1 && document.images.length === 0`) // b has a GPU 0 too
	b.awaitColumn("queue", 1, "odd:7")
	b.awaitColumn("results", 1, "b:1,a:1")
	b.awaitColumn("usage", 6, "4")
	b.awaitText("results", "an exception")
	b.awaitText("timeline", "b 1")
	b.click("#results a")
	b.awaitAll(`#runs [data-label="x"]`, "1", "2")
	s.servesNoOutput("/api/status", "/api/results", "/api/usage")
	b.hasNoComplaints()
}
