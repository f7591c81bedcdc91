package notify

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"gpurun/internal/data/history"
	"gpurun/internal/test/testbed"
	"gpurun/internal/user/config"
)

const secret = "s3cret"

func notice(command ...string) Notice {
	return Notice{Job: history.Line{ID: 7, State: history.Failed, Command: command}, Text: "job 7 failed", Env: os.Environ()}
}

type received struct {
	*http.Request
	body string
}

func (r received) field(t *testing.T, path string) string {
	t.Helper()
	value, err := testbed.JSONPath(r.body, path)
	if err != nil || r.Header.Get("Content-Type") != "application/json" {
		t.Fatalf("%s in %s (%s): %v", path, r.body, r.Header.Get("Content-Type"), err)
	}
	return value
}

// serve gives each request the next of the answers, and 204 after those.
func serve(t *testing.T, answers ...http.HandlerFunc) (*httptest.Server, chan received) {
	requests := make(chan received, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		i := len(requests)
		if requests <- (received{r, string(body)}); i < len(answers) {
			answers[i](w, r)
		} else {
			w.WriteHeader(http.StatusNoContent)
		}
	}))
	t.Cleanup(server.Close)
	return server, requests
}

func deliverTo(t *testing.T, path string, n Notice) received {
	t.Helper()
	server, requests := serve(t)
	if errs := Send(t.Context(), config.Notify{Webhook: server.URL + path}, n); errs != nil {
		t.Fatal(errs)
	}
	return <-requests
}

func TestFormatFollowsTheURL(t *testing.T) {
	for webhook, want := range map[string]string{
		"https://hooks.slack.com/services/T1/B1/x":   "slack",
		"https://discord.com/api/webhooks/1/x":       "discord",
		"https://discord.com/api/v10/webhooks/1/x":   "discord",
		"https://discord.com/api/webhooks/1/x/slack": "slack",
		"https://ntfy.sh/topic":                      "ntfy",
		"https://push.example/topic#ntfy":            "ntfy",
		"https://lab.example/api/webhooks/gpu":       "json",
		"https://lab.example/" + secret + "#teams":   "",
		"https://lab.example/%zz" + secret:           "",
	} {
		if got, err := Format(webhook); got != want || (err != nil) != (want == "") ||
			err != nil && strings.Contains(err.Error(), secret) {
			t.Errorf("%s is %q, with %v", webhook, got, err)
		}
	}
}

func TestCommandsStayText(t *testing.T) {
	n := notice("echo", "<!channel> @everyone *a* &\x1b")
	if text := deliverTo(t, "/services/T1/B1/x", n).field(t, "text"); !strings.Contains(text, "&lt;!channel&gt; @everyone *a* &amp;") || strings.Contains(text, "\x1b") {
		t.Errorf("Slack got %q", text)
	}
	r := deliverTo(t, "/api/webhooks/1/x", n)
	if r.field(t, "allowed_mentions.parse") != "[]" || !strings.Contains(r.field(t, "content"), `\*a\*`) ||
		r.UserAgent() != "gpurun" {
		t.Errorf("Discord got %s", r.body)
	}
	r = deliverTo(t, "/topic#ntfy", n)
	if !strings.HasPrefix(r.body, "job 7 failed\necho ") || r.RequestURI != "/topic" || r.Header.Get("Title") == "" ||
		r.Header.Get("Priority") != "4" {
		t.Errorf("ntfy got %q at %s, with %v", r.body, r.RequestURI, r.Header)
	}
	r = deliverTo(t, "/hook", n)
	if r.field(t, "event") != "end" || r.field(t, "job.id") != "7" || r.field(t, "job.command.1") != n.Job.Command[1] {
		t.Errorf("a plain webhook got %s", r.body)
	}
}

func TestLongTextFitsEachService(t *testing.T) {
	for _, filler := range []string{"&", "*", "é"} {
		n := notice(strings.Repeat(filler, 5000))
		n.Text = n.Job.Command[0]
		forSlack, forDiscord := deliverTo(t, "/#slack", n).field(t, "text"), deliverTo(t, "/#discord", n).field(t, "content")
		if forNtfy := deliverTo(t, "/#ntfy", n).body; len(forSlack) > 4000 || len(forDiscord) > 2000 || len(forNtfy) > 4096 ||
			!utf8.ValidString(forNtfy) {
			t.Errorf("%s makes %d, %d and %d bytes", filler, len(forSlack), len(forDiscord), len(forNtfy))
		}
	}
}

func answer(code int, retryAfter, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.Header().Set("Location", "/moved")
		w.WriteHeader(code)
		_, _ = io.WriteString(w, strings.ReplaceAll(body, "URL", r.RequestURI))
	}
}

func TestOnlyAPassingFailureIsTriedAgain(t *testing.T) {
	busy := answer(503, "0.001", "")
	for _, row := range []struct {
		answers []http.HandlerFunc
		tries   int
		failure string
	}{
		{[]http.HandlerFunc{answer(429, "9999", `{"retry_after":0.001}`), busy}, 3, ""},
		{[]http.HandlerFunc{busy, busy, busy}, 3, "503"},
		{[]http.HandlerFunc{answer(429, "9999", "")}, 1, "429"},
		{[]http.HandlerFunc{answer(404, "0.001", "no URL")}, 1, "404"},
		{[]http.HandlerFunc{answer(302, "", "")}, 1, "302"},
	} {
		server, requests := serve(t, row.answers...)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		errs := Send(ctx, config.Notify{Webhook: server.URL + "/" + secret}, notice())
		cancel()
		if len(requests) != row.tries {
			t.Errorf("%d tries, not %d", len(requests), row.tries)
		}
		wantFailure(t, errs, row.failure)
	}
}

func wantFailure(t *testing.T, errs []error, want string) {
	t.Helper()
	if want == "" && errs == nil {
		return
	}
	if want == "" || len(errs) != 1 || !strings.Contains(errs[0].Error(), want) ||
		strings.Contains(errs[0].Error(), secret) || strings.Contains(errs[0].Error(), "127.0.0.1") {
		t.Errorf("got %v, want %q and no URL", errs, want)
	}
}

func TestNoFailureQuotesTheURL(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	silent, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) { cancel(); <-r.Context().Done() })
	wantFailure(t, Send(ctx, config.Notify{Webhook: silent.URL + "/" + secret}, notice()), "in time")

	rude, _ := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	wantFailure(t, Send(t.Context(), config.Notify{Webhook: rude.URL + "/" + secret}, notice()), "no valid answer")

	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	wantFailure(t, Send(t.Context(), config.Notify{Webhook: untrusted.URL + "/" + secret}, notice()), "certificate")

	wantFailure(t, Send(t.Context(),
		config.Notify{Command: []string{"sh", "-c", "echo no https://x/" + secret + " >&2; exit 3"}}, notice()),
		"exit status 3")
}

func TestOneWayFailingSparesTheOther(t *testing.T) {
	server, requests := serve(t)
	wantFailure(t, Send(t.Context(), config.Notify{Command: []string{"no-such-program"}, Webhook: server.URL}, notice()),
		"no-such-program could not be started")
	if r := <-requests; !json.Valid([]byte(r.body)) {
		t.Errorf("the webhook got %s", r.body)
	}
}

func TestSlowCommandIsKilledWithItsChildren(t *testing.T) {
	pidFile := filepath.Join(t.TempDir(), "pid")
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan []error)
	go func() {
		done <- Send(ctx, config.Notify{Command: []string{"sh", "-c", `sleep 600 & echo $! >"$0"; wait`, pidFile}}, notice())
	}()
	var pid int
	testbed.Eventually(t, "the command to start its child", func() bool {
		text, _ := os.ReadFile(pidFile)
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid > 0 && Delivers(pid)
	})
	cancel()
	wantFailure(t, <-done, "was killed")
	testbed.Eventually(t, "the child to end", func() bool { return !testbed.Alive(pid) })
}
