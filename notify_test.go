package main

import (
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gpurun/internal/test/testbed"
)

func TestWebhookThatFailsCostsAWarningAndStaysSecret(t *testing.T) {
	t.Parallel()
	bodies := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
		http.Error(w, "no "+r.RequestURI, http.StatusNotFound)
	}))
	defer server.Close()
	bed := testbed.New(t)
	settings := bed.Path("home/.config/gpurun/config.toml")
	if os.MkdirAll(filepath.Dir(settings), 0o700) != nil ||
		os.WriteFile(settings, []byte("notify.webhook = '"+server.URL+"/s3cret'"), 0o600) != nil {
		t.Fatal("cannot write ", settings)
	}

	cmd := bed.Command("gpurun", "--notify", "-n", "0", "sh", "-c", "env; exit 3", "--token", "hunter2")
	said, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 3 || !strings.Contains(string(said), "warning: the webhook answered 404") ||
		strings.Contains(string(said), "s3cret") {
		t.Fatalf("%v:\n%s", cmd.ProcessState, said)
	}
	body := <-bodies
	if code, _ := testbed.JSONPath(body, "job.exit_code"); code != "3" || strings.Contains(body, "hunter2") || len(bodies) > 0 {
		t.Errorf("the webhook got %s, and %d more", body, len(bodies))
	}
	_ = filepath.WalkDir(bed.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && path != settings {
			if data, _ := os.ReadFile(path); strings.Contains(string(data), "s3cret") {
				t.Errorf("%s holds the URL", path)
			}
		}
		return nil
	})
}
