package web

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gpurun/internal/test/testbed"
)

// Each job has a secret in a form of its own. All start with s3cr, except the short one, Zq.
const plantSecrets = `set -e
mkdir -p s3cretDir "$XDG_CONFIG_HOME/gpurun"
printf '[notify]\nwebhook = "%s"\n' "$1" > "$XDG_CONFIG_HOME/gpurun/config.toml"
hold="sh hold.sh"
gpurun -d --each k=s3cretA,s3cretB $hold --api-key {k}
gpurun -d --each k=Zq --name 'run-{k}' $hold --password {k} --out=dir/{k}
gpurun -d --each token=s3cretC $hold {token}
gpurun -d --each 'k=s3cret $D' -c "$hold --api-key {k}"
gpurun -d --each pw=s3cretE $hold 'postgres://me:{pw}@db'
gpurun -d --each k=s3cretF --name eval-s3cretF $hold -H 'Authorization: Bearer {k}'
gpurun -d --each k=s3cretG $hold "$(seq -s ' ' 400)" --api-key {k}
gpurun -d --name job-s3cretH $hold --hf-token-write s3cretH --api-keys s3cretI s3cretJ --tag s3cretJ --max-tokens 512
echo "$hold --token s3cretK" | gpurun -d --name lines-s3cretK --sweep -
(cd s3cretDir && gpurun -d sh ../hold.sh --secret s3cretDir)
# Job 11 finds its program gone, and 12 a file changed.
cp /bin/true s3cretProgram
gpurun -d --notify --after 8 ./s3cretProgram --token s3cretProgram
gpurun -d --after 8 true --token s3cretFile
rm s3cretProgram
gpurun -d --after 8 --each v=seen,s3cretUnstarted --name 'late-{v}' echo {v}
gpurun --cancel 13.2
touch s3cretFile
`

const lookAround = `set -e
for format in '' --json --csv; do
	for view in --status --history --usage "--status $(seq -s , 13)" "--history $(seq -s , 13)"; do
		gpurun $view $format
	done
done
gpurun --metrics
find pool -type f -readable -exec cat {} +
`

func TestASecretReachesNoOtherUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("a second user needs root")
	}
	t.Parallel()
	const owner, other = 1001, 1002
	bed := testbed.New(t)
	bed.GPUs("cards 12")
	run := func(uid int, script string, args ...string) string {
		t.Helper()
		out, err := bed.As(uid, bed.Command("sh", append([]string{"-c", script, "sh"}, args...)...)).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return string(out)
	}
	notices := make(chan string, 10)
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		notices <- string(body)
	}))
	defer webhook.Close()
	must(t, os.WriteFile(bed.Path("hold.sh"), []byte(`echo "$*" > "$GPURUN_DIR/../got.$GPURUN_JOB_ID"; exec gate hold`), 0o644))
	// The older scheduler's file gets a copy of each running command.
	run(other, `gpurun --status; umask 0
		list() { printf '['; yes "$1" | head -12 | paste -sd,; printf ']'; }
		n=$(list null)
		echo "{\"avail\": $(list true), \"user\": $n, \"task\": $n, \"task_pid\": $n, \"task_start\": $n, \"gpu_name\": $n}" > pool/gpu_scheduler_info`)
	// Even a page that the owner serves shows no more.
	s := serveAs(t, bed, bed.As(owner, bed.Command("gpurun", "--web", "0")))
	secret := regexp.MustCompile(`.{0,100}(s3cr|Zq).{0,40}`)
	check := func(more string, wanted ...string) {
		t.Helper()
		seen := more + run(other, lookAround)
		for _, route := range []string{
			"/api/status", "/api/history", "/api/history?since=1h", "/api/results", "/api/results?sweep=1",
			"/api/results?sweep=13", "/metrics",
		} {
			seen += s.get(route)
		}
		for _, leak := range secret.FindAllString(seen, 30) {
			t.Errorf("leaked: %s", leak)
		}
		for _, text := range wanted {
			if !strings.Contains(seen, text) {
				t.Errorf("nowhere shown: %s", text)
			}
		}
	}

	run(owner, plantSecrets, webhook.URL)
	testbed.Eventually(t, "eleven tasks", func() bool {
		started, _ := filepath.Glob(bed.Path("got.*"))
		return len(started) == 11
	})
	check("", "k=***#1", "k=***#2", "run-***", "--max-tokens 512", "[gpurun job 8]")
	bed.Open("hold")
	run(owner, "gpurun --wait $(seq 13); true")
	notice := <-notices
	for !strings.Contains(notice, `"event":"end"`) {
		notice += <-notices
	}
	check(notice, "./***: ", "'***' changed while it waited", "late-seen")

	// Their owner finds the jobs by the names that they were given, and runs them again as they were.
	s.equal(s.at(run(owner, "gpurun --history --json job-s3cretH"), "jobs.*.id"), "[8]")
	run(owner, "rm got.*; gpurun --wait $(gpurun -q --rerun k=s3cretB)")
	s.equal(run(owner, "cat got.*"), "--api-key s3cretB\n")
}
