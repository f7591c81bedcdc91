package web

import (
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/sys/shareddir"
	"gpurun/internal/test/testbed"
)

const failingScript = `case $1 in
large*) echo 'torch.OutOfMemoryError: CUDA out of memory. confidential' ;;
small-3) echo 'ValueError: confidential' ;;
*) exit 0 ;;
esac; exit 1`

func (s *site) awaitFile(name string) {
	s.t.Helper()
	testbed.Eventually(s.t, name, func() bool { _, err := os.Stat(s.Path(name)); return err == nil })
}

func TestWhyRunsFailedInABrowser(t *testing.T) {
	program := findChromium(t)
	s := newSite(t)
	must(t, os.WriteFile(s.Path("fail.sh"), []byte(failingScript), 0o600))
	s.gpurun("-d", "--each", "model=small,large", "--each", "seed=1..3", "sh", "fail.sh", "{model}-{seed}")
	_ = s.Command("gpurun", "--wait", "1").Run() // it fails
	b := openBrowser(s, program)
	b.awaitText("results", "2 of 6 succeeded, 4 failed3 × out of GPU memory, 1 × ValueError")
	b.await(`/^\d+s$/.test(document.querySelector('#results [data-label="Ran"]').textContent)`)
	b.click("#results a")
	b.awaitAll("#runs li",
		"3 runs: out of GPU memory (all model=large) gpurun --logs 1.4",
		"1 run: ValueError (model=small seed=3) gpurun --logs 1.3")
	b.awaitText("runs", "gpurun --history 1")
	b.awaitColumn("runs", 1, "1.3,1.4,1.5,1.6,1.1,1.2")
	s.servesNoOutput("/api/results", "/api/results?sweep=1", "/api/history")

	// A sweep that is cancelled during its third run.
	s.gpurun("-d", "--each", "n=1..8", "--max-parallel", "1", "sh", "-c", "test {n} != 3 || exec gate third")
	s.awaitFile("third.pid")
	s.gpurun("--cancel", "2")
	b.evaluate(`choose("sweep", "2")`)
	b.awaitText("runs", "2 of 8 succeeded, 6 cancelled")
	b.awaitText("runs", "5 more runs never started")
	b.awaitText("results", "2 of 8 succeeded, 6 cancelled")

	s.gpurun("-d", "-n", "2", "gate", "hold")
	s.awaitFile("hold.pid")
	_ = s.Command("gpurun", "--max-wait", "0", "true").Run() // it gives up
	b.awaitAll("#results tr:first-child td:nth-child(6)", "gave up waiting for 1 GPU")
	b.hasNoComplaints()
}

func TestAJobThatNoStatusShowedIsListedInABrowser(t *testing.T) {
	program := findChromium(t)
	s := newSite(t)
	b := openBrowser(s, program)
	b.awaitText("results", "No job has ended")
	// With its clock stopped, the page asks again only if it hears of a change.
	b.evaluate(`Date.now = ((stopped) => () => stopped)(Date.now() + 20000)`)
	s.record(history.Line{ID: 1, Ended: time.Now(), State: history.Failed, ExitCode: new(2)})
	b.awaitText("results", "exit code 2")
}

func TestALargeSweepInABrowser(t *testing.T) {
	program := findChromium(t)
	s := newSite(t)
	ended := time.Now().Add(-time.Hour)
	for run := int64(1); run <= 260; run++ {
		line := history.Line{
			ID: 1, Run: run, Ended: ended, State: history.Succeeded, Params: []string{fmt.Sprint("seed=", run)},
		}
		for i := range 9 {
			line.Params = append(line.Params, fmt.Sprintf("a_long_name_%d=%d", i, run/260*int64(i%2)))
		}
		if run == 255 {
			line.State, line.CauseClass, line.ExitCode = history.Failed, history.GPUError, new(1)
		}
		s.record(line)
	}
	for id := range int64(8) {
		s.record(history.Line{ID: 2 + id, Ended: ended.Add(time.Minute), State: history.Succeeded})
	}
	s.record(history.Line{ID: 1, Ended: ended, State: history.Failed, Runs: 260})
	dir, err := shareddir.Open(s.Path("pool"))
	must(t, err)
	defer dir.Close()
	must(t, history.AppendOutside(dir, history.Outside{
		UID: nameless, From: ended.Add(-20 * time.Hour), To: ended, GPUTime: 40 * time.Hour,
	}))

	b := openBrowser(s, program)
	b.awaitAll(`#usage [data-label="Outside gpurun"]`, "40.0", "0.0")
	b.becomePhone()
	const row = "#results tr:has(a)"
	b.await(`innerWidth === 360 && (document.querySelector(` + strconv.Quote(row) + `).scrollIntoView(), scrollY > 500)`)
	place := b.evaluate("scrollY")
	b.tap(row, 0.98, 0.9)
	// Only the last run, which is not shown, has other values of the odd names.
	b.awaitAll("#runs th", "Run", "Result", "Details", "Ran", "a_long_name_1", "a_long_name_3", "a_long_name_5",
		"a_long_name_7", "seed")
	b.awaitText("runs", "In every run: a_long_name_0=0 a_long_name_2=0")
	b.awaitAll("#runs tr:first-child td:nth-child(-n+3)", "1.255", "failed", "GPU error")
	b.awaitText("runs", "50 of 260 are shown")
	b.await(`document.querySelector("#runs .badge").getBoundingClientRect().bottom < innerHeight && byID("runs").scrollWidth <= 360`)
	b.tap("#runs .close", 0.5, 0.5)
	b.await(fmt.Sprintf(`chosen("sweep") === "" && scrollY === %v && document.activeElement.dataset.sweep === "1"`, place))
	b.hasNoComplaints()
}
