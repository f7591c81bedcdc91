package web

import (
	"fmt"
	"html"
	"strings"
	"testing"
	"time"

	"gpurun/internal/test/testbed"
)

func TestThePageKnowsWhenTheMachinesClocksChange(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Skip(err)
	}
	page := withZones(`"{zones}"`, time.Date(2040, 1, 2, 0, 0, 0, 0, berlin))
	spring := time.Date(2041, 3, 31, 1, 0, 0, 0, time.UTC).UnixMilli()
	want := fmt.Sprintf(`{"from":%d,"offset_ms":7200000,"name":"CEST"}`, spring)
	if !strings.Contains(html.UnescapeString(page), want) {
		t.Errorf("%s lacks %s", html.UnescapeString(page), want)
	}
}

func TestWhenGPUsAreFreeInABrowser(t *testing.T) {
	program := findChromium(t)
	zone, err := time.LoadLocation("Asia/Kolkata")
	if err != nil {
		t.Skip(err)
	}
	t.Parallel()
	bed := testbed.New(t)
	bed.GPUs("cards 4")
	bed.Setenv("TZ", zone.String())
	s := serve(t, bed)
	// Three days ahead is neither today nor tomorrow, even if midnight comes meanwhile.
	day := time.Now().In(zone).AddDate(0, 0, 3)
	date, name := day.Format(time.DateOnly), day.Format("Mon")
	s.gpurun("-d", "-f", "0", "gate", "endless")
	s.gpurun("-d", "-f", "1", "-t", "5h", "gate", "limited")
	s.gpurun("--reserve", "2h", "-f", "2,3", "--at", date+" 09:00", "--name", "deadline")
	s.gpurun("--drain", "1", "--at", date+" 18:00", "--name", "new fan")
	s.awaitFile("limited.pid")
	end, err := time.Parse(time.RFC3339, s.at(s.get("/api/status"), "jobs.id=2.expected_end"))
	must(t, err)

	b := openBrowser(s, program)
	b.awaitAll("#zone", "All times are IST (UTC+5:30)")
	b.evaluate(`choose("ahead", "7d")`)
	b.awaitAll("#free li b", "2 free", "3 free", "1 free", "3 free", "2 free")
	b.awaitAll("#free li:nth-child(n+3)", "1 free from "+name+" 09:00", "3 free from "+name+" 11:00",
		"2 free from "+name+" 18:00")
	b.awaitText("free", end.In(zone).Format("15:04"))
	b.awaitAll(`#calendar [data-label="From"]`, clockIn(day, "09:00"), clockIn(day, "18:00"))
	b.awaitAll("#gpus .reason")
	b.await(`document.querySelectorAll(".span.held").length === 2 && document.querySelectorAll(".span.held.endless").length === 1`)
	b.await(`document.querySelectorAll(".span.booked").length === 2 && document.querySelector(".span.closed").title.includes("new fan")`)

	// The same job's time, in the page's words and in gpurun's.
	s.gpurun("-d", "--at", date+" 20:15", "true")
	b.awaitAll(`#queue [data-label="Starts"]`, "~"+clockIn(day, "20:15"))
	b.await(`document.querySelector("#queue td.wide").textContent.includes("20:15")`)
	b.await(`document.querySelector(".span.queued").title.includes("20:15")`)
	s.gpurun("--cancel", "4")

	s.Scenario("card 3 lost")
	b.awaitText("calendar", "cannot be kept")
	b.awaitText("free", "Booking 3 of ")
	b.await(`document.querySelector(".span.broken") !== null && document.querySelector(".span.booked") === null`)

	// A GPU that is drained under its job does not come free when that ends.
	s.gpurun("--drain", "1")
	b.awaitAll("#free li b", "1 free", "0 free", "1 free")
	b.hasNoComplaints()
}

// clockIn is how the page writes a time of another day.
func clockIn(day time.Time, clock string) string {
	if day.Year() != time.Now().In(day.Location()).Year() {
		return day.Format("Jan 2, 2006 ") + clock
	}
	return day.Format("Jan 2 ") + clock
}

func TestTheJobsAreServedWhileTheDriverHangs(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.GPUs("cards 2")
	bed.Setenv("GPURUN_DRIVER_TIMEOUT", "1h") // so that no answer can come from waiting it out
	s := serve(t, bed)
	s.gpurun("-d", "gate", "hold")
	s.awaitFile("hold.pid")
	s.Scenario("hang query")
	testbed.Eventually(t, "the warning", func() bool {
		return strings.Contains(s.get("/api/status"), "driver has not answered")
	})
	s.equal(s.at(s.get("/api/status"), "jobs.*.state"), `["running"]`)
	s.equal(s.at(s.get("/api/results"), "matched"), "0")
	s.Scenario("hang off")
	testbed.Eventually(t, "its end", func() bool { return s.at(s.get("/api/status"), "warnings") == "[]" })
}
