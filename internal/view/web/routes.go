package web

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/text/display"
	"gpurun/internal/text/value"
	"gpurun/internal/view/hosts"
	"gpurun/internal/view/metrics"
	"gpurun/internal/view/usage"
	"gpurun/status"
)

// Source is where the answers come from. Its functions are called one at a time.
type Source struct {
	Status  func() (status.Report, error)
	History func(filter history.Filter, visit func(history.Line) (more bool)) error // the newest first
	Usage   func(length time.Duration) (usage.Report, []usage.Span, error)
	Unread  func() error  // what History and Usage have passed over
	Stamp   func() string // changes when the history does

	Fleet *hosts.Fleet // other machines, in place of all the above
}

// Reading takes the queue's lock, so however many people look, it pauses between reads.
const restBetweenReads = 50 * time.Millisecond

type handler struct {
	hosts        hostHeaders
	source       Source
	page, policy string

	turn     sync.Mutex // guards the rest
	lastRead time.Time
	report   status.Report
	reported time.Time // when the taking of report began
}

func newHandler(source Source, allowed hostHeaders) *handler {
	h := &handler{source: source, hosts: allowed}
	h.page, h.policy = buildPage(hostname())
	return h
}

// badRequest is an error that is the asker's.
type badRequest struct{ error }

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", h.policy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	w.Header().Set("Cache-Control", "no-store")
	if !h.hosts.allow(r.Host) {
		http.Error(w, "this server does not go by that name; use its IP address, "+
			"or start it with gpurun --web NAME:PORT", http.StatusForbidden)
		return
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "this page is read-only; use gpurun on the machine to change anything",
			http.StatusMethodNotAllowed)
		return
	}
	var body []byte
	var err error
	contentType := "application/json"
	switch path, fleet := r.URL.Path, h.source.Fleet != nil; {
	case path == "/":
		body, contentType = []byte(withZones(h.page, time.Now())), "text/html; charset=utf-8"
	case path == "/api/results":
		body, err = h.results(r.URL.Query())
	case path == "/api/status" && fleet:
		body, err = h.statusOfHosts()
	case path == "/api/usage" && fleet:
		body, err = h.usageOfHosts(r.URL.Query())
	case fleet:
		http.Error(w, "with --hosts there is only /, /api/status, /api/results and /api/usage", http.StatusNotFound)
		return
	case path == "/api/status":
		body, err = h.statusAs(func(report status.Report) ([]byte, error) {
			w.Header().Set("History-Stamp", h.source.Stamp()) // a job may come and go between two looks
			return encode(report)
		})
	case path == "/api/history":
		body, err = h.history(r.URL.Query())
	case path == "/metrics":
		contentType = metrics.ContentType
		body, err = h.statusAs(func(report status.Report) ([]byte, error) {
			return []byte(metrics.Text(report, time.Now())), nil
		})
	default:
		http.Error(w, "there is only /, /api/status, /api/history, /api/results and /metrics", http.StatusNotFound)
		return
	}
	switch {
	case errors.As(err, new(badRequest)):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", contentType)
		_, _ = w.Write(body) // the asker has gone
	}
}

// encode also escapes markup, in case a client takes the answer for a page.
func encode(answer any) ([]byte, error) {
	line, err := display.JSON(answer)
	var body bytes.Buffer
	json.HTMLEscape(&body, bytes.TrimSpace(line))
	return body.Bytes(), err
}

// read calls the source. The caller has the turn.
func (h *handler) read(call func()) {
	time.Sleep(restBetweenReads - time.Since(h.lastRead))
	call()
	h.lastRead = time.Now()
}

// statusAs gives a report that is no older than the request. Requests that
// queue up share one.
func (h *handler) statusAs(format func(status.Report) ([]byte, error)) (body []byte, err error) {
	asked := time.Now()
	h.turn.Lock()
	defer h.turn.Unlock()
	if h.reported.Before(asked) {
		h.read(func() {
			h.reported = time.Now()
			h.report, err = h.source.Status()
		})
	}
	if err != nil {
		h.reported = time.Time{}
		return nil, err
	}
	return format(public(h.report))
}

// historyAnswer is `--history --json`, and what the page needs of the same period.
type historyAnswer struct {
	Version  int           `json:"version"`
	Jobs     []any         `json:"jobs"`
	Usage    *usage.Report `json:"usage,omitzero"`
	Timeline []usage.Span  `json:"timeline,omitzero"`
}

func (h *handler) history(query url.Values) ([]byte, error) {
	since, last, err := parseQuery(query)
	if err != nil {
		return nil, badRequest{err}
	}
	answer, filter := historyAnswer{Version: status.Version, Jobs: []any{}}, history.Filter{}
	h.turn.Lock()
	defer h.turn.Unlock()
	h.read(func() {
		if since > 0 {
			answer.Usage = new(usage.Report)
			*answer.Usage, answer.Timeline, err = h.source.Usage(since)
			filter.Since = answer.Usage.From
		}
		if err == nil {
			err = h.source.History(filter, func(r history.Line) bool {
				answer.Jobs = append(answer.Jobs, history.JSON(r))
				return len(answer.Jobs) != last
			})
		}
	})
	if err != nil {
		return nil, err
	}
	slices.Reverse(answer.Jobs)
	return encode(answer)
}

// parseQuery reads since and last, which mean what the flags of those names do.
func parseQuery(query url.Values) (since time.Duration, last int, err error) {
	if query.Has("since") {
		since, err = value.Duration(query.Get("since"))
		if err != nil {
			return 0, 0, fmt.Errorf("since: %w", err)
		}
	}
	if query.Has("last") {
		last, err = strconv.Atoi(query.Get("last"))
		if err != nil || last < 0 {
			return 0, 0, fmt.Errorf("last: %q is not a count; give a whole number, or 0 for all", query.Get("last"))
		}
	} else if since == 0 {
		last = 10_000
	}
	return since, last, nil
}
