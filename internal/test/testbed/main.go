// Package testbed runs the real gpurun binary in isolation, for end-to-end
// tests and the benchmark.
//
// A package that uses it calls Main from TestMain. Programs are built on first
// use, once per run, into a directory that every uid can reach. Each test gets a
// Bed: a directory, and an environment whose TESTBED variable names it. That
// variable is how the test's processes are found and killed at the end, however
// far they have detached.
package testbed

import (
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/test/confine"
)

// T is the part of testing.TB that this package needs.
type T interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

//go:embed gate.sh
var gateScript []byte

// Set by Main.
var (
	root     string // holds all that this run makes
	repo     string
	hostPath string // PATH before any test changed it
)

// Main runs the tests, removes all that they left, and exits. With -testwork it
// keeps the files. Under root it confines them first.
func Main(m interface{ Run() int }) {
	confine.Enter(confine.TestShare)
	if err := prepare(); err != nil {
		fmt.Fprintln(os.Stderr, "testbed:", err)
		os.Exit(1)
	}
	leaveTerminal()
	// Tests mostly wait for events. The command line is read later, and so wins.
	_ = flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), 4)))
	// Catching these also gives children the default action, even when the
	// tests themselves were started with & or nohup.
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	go func() {
		<-interrupted
		exit(1)
	}()
	exit(m.Run())
}

func exit(code int) {
	err := killMarked(func(bed string) bool { return strings.HasPrefix(bed, root+"/") })
	if keep := flag.Lookup("testwork"); keep == nil || keep.Value.String() != "true" {
		err = errors.Join(err, removeAll(root))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testbed:", err)
		code = 1
	}
	os.Exit(code)
}

func prepare() error {
	unix.Umask(0o022)
	hostPath = os.Getenv("PATH")
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("cannot find the module: %w", err)
	}
	repo = filepath.Dir(string(goMod))
	root, err = os.MkdirTemp(publicTempDir(), "testbed")
	if err != nil {
		return err
	}
	// Copied, because other uids may have no way into the clone; and copied
	// before any test forks, or running one could fail with "text file busy".
	return errors.Join(
		os.Chmod(root, 0o755),
		os.CopyFS(binDir(), os.DirFS(filepath.Join(repo, "testdata", "bin"))),
		os.WriteFile(filepath.Join(binDir(), "gate"), gateScript, 0o755),
	)
}

func binDir() string { return filepath.Join(root, "bin") }

// publicTempDir is $TMPDIR if every uid can enter it.
func publicTempDir() string {
	temp, err := filepath.EvalSymlinks(os.TempDir())
	if err != nil || !filepath.IsAbs(temp) {
		return "/tmp"
	}
	for dir := temp; dir != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err != nil || info.Mode()&0o001 == 0 {
			return "/tmp"
		}
	}
	return temp
}

// leaveTerminal gives up the controlling terminal, so that no child has one.
func leaveTerminal() {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(tty)
	signal.Ignore(unix.SIGHUP) // which a session leader gets for this; Main catches it again
	_ = unix.IoctlSetInt(tty, unix.TIOCNOTTY, 0)
}

// removeAll also removes the read-only directories that tests make.
func removeAll(dir string) error {
	_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
