package web

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
	"gpurun/status"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is the real binary, serving a machine of two GPUs.
type site struct {
	*testbed.Bed
	t      *testing.T
	server *exec.Cmd
	url    string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	bed := testbed.New(t)
	bed.GPUs("cards 2")
	return serve(t, bed)
}

func serve(t *testing.T, bed *testbed.Bed, flags ...string) *site {
	return serveAs(t, bed, bed.Command("gpurun", append([]string{"--web", "0"}, flags...)...))
}

func serveAs(t *testing.T, bed *testbed.Bed, server *exec.Cmd) *site {
	s := &site{Bed: bed, t: t, server: server}
	messages, err := os.Create(s.Path("web.err"))
	must(t, err)
	defer messages.Close()
	s.server.Stderr = messages
	must(t, s.server.Start())
	testbed.Eventually(t, "the address", func() bool {
		text, _ := os.ReadFile(messages.Name())
		s.url = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(string(text))
		return s.url != ""
	})
	return s
}

func (s *site) gpurun(args ...string) string {
	s.t.Helper()
	out, err := s.Command("gpurun", args...).Output()
	must(s.t, err)
	return string(out)
}

func (s *site) request(method, path, host string) (code int, body string) {
	request, err := http.NewRequest(method, s.url+path, nil)
	must(s.t, err)
	request.Host = host
	response, err := http.DefaultClient.Do(request)
	must(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(s.t, err)
	return response.StatusCode, string(text)
}

func (s *site) get(path string) string {
	s.t.Helper()
	code, body := s.request("GET", path, "")
	if code != http.StatusOK {
		s.t.Fatalf("%s: %d %s", path, code, body)
	}
	return body
}

func (s *site) at(document, path string) string {
	s.t.Helper()
	value, err := testbed.JSONPath(document, path)
	must(s.t, err)
	return value
}

func (s *site) equal(got, want string) {
	s.t.Helper()
	if got != want {
		s.t.Errorf("got %s, want %s", got, want)
	}
}

func TestRoutesMethodsAndHosts(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct {
		method, path, host string
		want               int
	}{
		{"GET", "/", "", 200}, {"HEAD", "/api/status", "", 200}, {"GET", "/api/history", "localhost:9", 200},
		{"GET", "/metrics", "[::1]", 200},
		{"POST", "/", "", 405}, {"PUT", "/api/status", "", 405}, {"DELETE", "/api/history", "", 405},
		{"OPTIONS", "/metrics", "", 405},
		{"GET", "/page.js", "", 404}, {"GET", "/api/status/", "", 404}, {"GET", "/logs/1", "", 404},
		{"GET", "/", "foreign.example", 403}, {"GET", "/api/status", "localhost.example", 403},
		{"GET", "/metrics", "192.0.2.1", 403},
		{"GET", "/api/history?since=soon", "", 400}, {"GET", "/api/history?last=-1", "", 400},
		{"GET", "/api/results", "", 200}, {"GET", "/api/results?sweep=-1", "", 400},
		{"GET", "/api/results?failed=some", "", 400},
	} {
		if code, body := s.request(c.method, c.path, c.host); code != c.want {
			t.Errorf("%v: got %d %s", c, code, body)
		}
	}

	taken, _ := s.Command("gpurun", "--web", strings.TrimPrefix(s.url, "http://")).CombinedOutput()
	if !strings.Contains(string(taken), "address already in use; give another address") {
		t.Errorf("a second server said %q", taken)
	}
	must(t, proc.Child(s.server.Process.Pid).Signal(syscall.SIGINT))
	must(t, s.server.Wait())
}

func TestAnswersMatchTheFlagsLessWhatIsPrivate(t *testing.T) {
	s := newSite(t)
	s.Setenv("NOTE", "confidential")
	s.gpurun("true")
	s.gpurun("-n", "2", "true")
	s.gpurun("-d", "sh", "-c", "echo $NOTE; exec gate hold", "--token", "confidential")
	testbed.Eventually(t, "job 3", func() bool { _, err := os.Stat(s.Path("hold.pid")); return err == nil })

	served, printed := s.get("/api/status"), s.gpurun("--status", "--json")
	for _, path := range []string{"gpus", "version", "jobs.0.command", "jobs.0.state"} {
		s.equal(s.at(served, path), s.at(printed, path))
	}
	s.equal(s.at(served, "jobs.0.log")+s.at(served, "pausable"), "null[]")
	if s.at(printed, "jobs.0.log") == "null" {
		t.Error("the job has no log to hide")
	}
	s.equal(s.at(s.get("/api/history"), "jobs"), s.at(s.gpurun("--history", "--json"), "jobs"))
	period := s.get("/api/history?since=1h&last=1")
	s.equal(s.at(period, "jobs.*.id")+s.at(period, "usage.total.jobs")+s.at(period, "timeline.-1.live"), "[2]3true")

	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(s.get("/metrics")))
	if err != nil || len(families["gpurun_gpu_info"].GetMetric()) != 2 {
		t.Errorf("got %v, %v", families, err)
	}
	if all := served + period + s.get("/") + s.get("/metrics"); strings.Contains(all, "confidential") {
		t.Errorf("a secret is served:\n%s", all)
	}
}

func TestTheOwnersRestoreWarningIsNotServed(t *testing.T) {
	s := newSite(t)
	s.gpurun("-d", "sh", "-c", "keepers; exec gate hold")
	testbed.Eventually(t, "the job", func() bool { pid, _ := os.ReadFile(s.Path("hold.pid")); return len(pid) > 0 })
	must(t, s.Command("sh", "-c", "pids=$(cat supervisor.pid keeper.pid hold.pid); kill -STOP $pids; kill -KILL $pids").Run())
	testbed.Eventually(t, "the warning", func() bool { return s.at(s.gpurun("--status", "--json"), "warnings.len") == "1" })
	s.equal(s.at(s.get("/api/status"), "warnings"), "[]")
}

func TestTheSourceIsCalledByOneRequestAtATime(t *testing.T) {
	var inUse sync.Mutex
	h := newHandler(Source{Status: func() (status.Report, error) {
		if !inUse.TryLock() {
			t.Error("two calls at once")
		} else {
			defer inUse.Unlock()
		}
		return status.Report{}, errors.New("the disk is full")
	}}, hostHeaders{anyIP: true})
	var requests sync.WaitGroup
	for range 8 {
		requests.Go(func() {
			answer := httptest.NewRecorder()
			h.ServeHTTP(answer, httptest.NewRequest("GET", "http://127.0.0.1/api/status", nil))
			if answer.Code != http.StatusServiceUnavailable || answer.Body.String() != "the disk is full\n" {
				t.Errorf("got %d %s", answer.Code, answer.Body)
			}
		})
	}
	requests.Wait()
}

func TestAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"": "127.0.0.1 8077", "9000": "127.0.0.1 9000", ":9000": " 9000", "box": "box 8077", "box:1": "box 1",
		"::1": "::1 8077", "[::1]:2": "::1 2",
		"70000": " ", "box:": " ", "box:http": " ", "a:b:c": " ", "[]": " ",
	} {
		if host, port, err := splitAddress(address); host+" "+port != want || (err != nil) != (want == " ") {
			t.Errorf("%q: got %q, %q, %v", address, host, port, err)
		}
	}
}

func TestHostsBeyondLoopback(t *testing.T) {
	for header, want := range map[string]bool{"192.0.2.1:80": true, "BOX:8077": true, "box.example": false, "": false} {
		if (hostHeaders{names: []string{"", "box"}, anyIP: true}).allow(header) != want {
			t.Errorf("%q should give %v", header, want)
		}
	}
}

func FuzzInput(f *testing.F) {
	f.Add("[::1]:80")
	f.Add("7d")
	f.Fuzz(func(t *testing.T, text string) {
		if host, _, err := splitAddress(text); err == nil && host == "" && text[0] != ':' {
			t.Errorf("%q would serve on every interface", text)
		}
		if since, last, _ := parseQuery(url.Values{"since": {text}, "last": {text}}); since < 0 || last < 0 {
			t.Errorf("got %v, %v", since, last)
		}
	})
}
