// Package python tests the Python package against the real binary. Each test in
// testdata/test_*.py gets a Bed of its own, with two fake GPUs.
package python

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"gpurun/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestClient(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("no python3")
	}
	runEach(t, "", nil, "test_jobs", "test_executor", "test_claim", "test_early", "test_code")
}

func TestOldestPython(t *testing.T) {
	t.Parallel()
	prefix := environment(t, "GPURUN_TEST_OLD_PYTHON", "Python 3.8 and cloudpickle")
	runEach(t, prefix, nil, "test_code", "test_jobs", "test_executor", "test_claim", "test_early", "test_like_spawn")
}

func TestNewestPython(t *testing.T) {
	t.Parallel()
	prefix := environment(t, "GPURUN_TEST_NEW_PYTHON", "the newest Python and cloudpickle")
	runEach(t, prefix, nil, "test_executor", "test_claim", "test_early", "test_like_spawn")
}

func TestLibraries(t *testing.T) {
	t.Parallel()
	prefix := environment(t, "GPURUN_TEST_PYTHON", "PyTorch and the other libraries that .ci/run installs")
	runEach(t, prefix, nil, "test_libraries", "test_recipes", "test_snapshot")
}

func TestSlurm(t *testing.T) {
	t.Parallel()
	runEach(t, "", []string{"SLURM_CONF=" + startCluster(t)}, "test_slurm")
}

func environment(t *testing.T, variable, with string) string {
	prefix := os.Getenv(variable)
	if prefix == "" {
		t.Skipf("set %s to the prefix of an environment with %s", variable, with)
	}
	return prefix
}

func runEach(t *testing.T, prefix string, env []string, modules ...string) {
	here, err := os.Getwd()
	must(t, err)
	for _, module := range modules {
		source, err := os.ReadFile("testdata/" + module + ".py")
		must(t, err)
		for _, match := range regexp.MustCompile(`(?m)^    def test_(\w+)`).FindAllSubmatch(source, -1) {
			t.Run(strings.TrimPrefix(module, "test_")+"/"+string(match[1]), func(t *testing.T) {
				t.Parallel()
				bed := testbed.New(t)
				bed.GPUs("cards 2")
				bed.Setenv("PYTHONPATH", here+"/testdata:"+filepath.Join(here, "../../user/pyhelper"))
				bed.Setenv("PYTHONDONTWRITEBYTECODE", "1")
				if prefix != "" {
					bed.Setenv("PATH", filepath.Dir(testbed.Binary(t))+":"+prefix+"/bin:"+os.Getenv("PATH"))
				}
				bed.Env = append(bed.Env, env...)
				// To a file: a pipe would wait for whatever a failed test has left running.
				cmd := bed.Command("sh", "-c", `exec python3 -m unittest "$0" >.output 2>&1`,
					module+".Tests.test_"+string(match[1]))
				if err := cmd.Run(); err != nil {
					output, _ := os.ReadFile(bed.Path(".output"))
					t.Fatalf("%v\n%s", err, output)
				}
			})
		}
	}
}

// startCluster returns the slurm.conf of a real Slurm, which has ports and files of its own.
func startCluster(t *testing.T) string {
	const sandbox = "../../../testdata/slurm-sandbox"
	if _, err := os.Stat("/usr/sbin/slurmctld"); err != nil || os.Geteuid() != 0 {
		t.Skip("needs root, and apt-get install slurmctld slurmd slurm-client munge iproute2")
	}
	testbed.Binary(t)
	dir, err := os.MkdirTemp("/tmp", "gpurun-slurm") // a socket's path must be short
	must(t, err)
	// It goes down when this pipe closes, so also after a panic or SIGKILL.
	guard := exec.Command("sh", "-c", `read -r _; "$0" down "$1" && rm -rf "$1"`, sandbox, dir)
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	pipe, err := guard.StdinPipe()
	must(t, err)
	must(t, guard.Start())
	t.Cleanup(func() {
		pipe.Close()
		must(t, guard.Wait())
	})
	if out, err := exec.Command(sandbox, "up", dir).CombinedOutput(); err != nil {
		t.Fatalf("slurm-sandbox up: %v\n%s", err, out)
	}
	return dir + "/slurm.conf"
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
