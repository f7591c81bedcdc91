package lockfile_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/confine"
	"gpurun/lockfile"
)

const (
	name     = "data.json"
	patience = time.Minute

	holderVariable = "LOCKFILE_TEST_HOLDER"
)

// With holderVariable set, the test binary takes the lock and keeps it until its input ends.
func TestMain(m *testing.M) {
	dir := os.Getenv(holderVariable)
	if dir == "" {
		confine.Main(m)
	}
	f, err := lockfile.Open(dir, name)
	if err == nil {
		err = f.Transform(patience, func([]byte) ([]byte, error) {
			fmt.Println("locked")
			_, _ = os.Stdin.Read(make([]byte, 1))
			return []byte("holder"), nil
		})
	}
	if err != nil {
		os.Exit(1)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *lockfile.File {
	t.Helper()
	f, err := lockfile.Open(dir, name)
	check(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func add(text string) func([]byte) ([]byte, error) {
	return func(old []byte) ([]byte, error) { return []byte(string(old) + text), nil }
}

func expect(t *testing.T, dir, want string) {
	t.Helper()
	if data, err := open(t, dir).Read(); err != nil || string(data) != want {
		t.Fatalf("the file holds %q (%v), want %q", data, err, want)
	}
}

func expectBusy(t *testing.T, f *lockfile.File) *lockfile.BusyError {
	t.Helper()
	var busy *lockfile.BusyError
	if err := f.Transform(10*time.Millisecond, add(" stolen")); !errors.As(err, &busy) {
		t.Fatalf("got %v, want a BusyError", err)
	}
	return busy
}

// hold has another process take the lock. release lets it write and exit.
func hold(t *testing.T, dir string) (holder proc.Process, release func() error) {
	t.Helper()
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), holderVariable+"="+dir)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	check(t, errors.Join(inErr, outErr, cmd.Start()))
	child := proc.Child(cmd.Process.Pid)
	t.Cleanup(func() { _, _ = child.Signal(syscall.SIGKILL), cmd.Wait() })
	_, err := bufio.NewReader(out).ReadString('\n')
	check(t, err)
	return child, func() error { return errors.Join(in.Close(), cmd.Wait()) }
}

func TestWaitsForTheHolderAndThenGoesOn(t *testing.T) {
	dir := t.TempDir()
	_, release := hold(t, dir)
	f, done := open(t, dir), make(chan error)
	go func() { done <- f.Transform(patience, add(" waiter")) }()
	_ = expectBusy(t, open(t, dir))
	select {
	case err := <-done:
		t.Fatalf("it did not wait: %v", err)
	default:
	}
	expect(t, dir, "") // reading needs no lock
	check(t, release())
	check(t, <-done)
	expect(t, dir, "holder waiter")
}

func TestNoUpdateIsLost(t *testing.T) {
	const writers, each = 8, 50
	dir := filepath.Join(t.TempDir(), "made by the first")
	var group sync.WaitGroup
	for writer := range writers {
		group.Go(func() {
			f, err := lockfile.Open(dir, name)
			for done := 0; done < each && err == nil; {
				// Short waits, so that attempts are abandoned and taken over all the time.
				err = lockfile.Update(f, time.Duration(writer)*100*time.Microsecond, func(n *int) error { *n++; return nil })
				if busy := (*lockfile.BusyError)(nil); errors.As(err, &busy) {
					err = nil
				} else {
					done++
				}
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	expect(t, dir, strconv.Itoa(writers*each))
}

func TestGivingUpKeepsNoLock(t *testing.T) {
	dir := t.TempDir()
	_, release := hold(t, dir)
	_ = expectBusy(t, open(t, dir))
	check(t, release())
	check(t, open(t, dir).Transform(patience, add(" next")))
	expect(t, dir, "holder next")
}

func TestKilledHolderLeavesTheOldContents(t *testing.T) {
	dir := t.TempDir()
	f := open(t, dir)
	check(t, f.Transform(patience, add("old")))
	holder, _ := hold(t, dir)
	check(t, holder.Signal(syscall.SIGKILL))
	check(t, f.Transform(patience, add(" next")))
	expect(t, dir, "old next")
}

func TestBusyErrorNamesAStoppedHolder(t *testing.T) {
	dir := t.TempDir()
	holder, release := hold(t, dir)
	f := open(t, dir)
	if got, want := expectBusy(t, f).Error(), fmt.Sprintf("%s/lock is locked by pid %d", dir, holder.PID); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	check(t, holder.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(holder.PID, nil, syscall.WUNTRACED, nil)
	check(t, err)
	if got, want := expectBusy(t, f).Error(), fmt.Sprintf("is stopped; continue it with kill -CONT %d", holder.PID); !strings.HasSuffix(got, want) {
		t.Errorf("got %q, want it to end in %q", got, want)
	}
	check(t, errors.Join(holder.Signal(syscall.SIGCONT), release()))
	expect(t, dir, "holder")
}

func TestHolderOfAReplacedLockWritesNothing(t *testing.T) {
	dir := t.TempDir()
	_, release := hold(t, dir)
	check(t, os.Remove(dir+"/lock"))
	check(t, open(t, dir).Transform(patience, add("newcomer")))
	if release() == nil {
		t.Error("the holder was not told")
	}
	expect(t, dir, "newcomer")
}

func TestWaiterMovesOnToTheNewLock(t *testing.T) {
	dir := t.TempDir()
	old, _ := hold(t, dir)
	f := open(t, dir)
	_ = expectBusy(t, f)
	check(t, os.Remove(dir+"/lock"))
	_, release := hold(t, dir)
	check(t, old.Signal(syscall.SIGKILL))
	_ = expectBusy(t, f)
	check(t, release())
	check(t, f.Transform(patience, add(" waiter")))
	expect(t, dir, "holder waiter")
}

func TestReplacedLockFreesWaiter(t *testing.T) {
	dir := t.TempDir()
	hold(t, dir)
	f := open(t, dir)
	_ = expectBusy(t, f)
	check(t, os.Remove(dir+"/lock"))
	check(t, f.Transform(time.Second, add("waiter")))
	expect(t, dir, "waiter")
}

func TestRemovedDirectoryIsMadeAgain(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "shared")
	f := open(t, dir)
	check(t, f.Transform(patience, add("first")))
	check(t, os.RemoveAll(dir))
	check(t, f.Transform(patience, add("second")))
	expect(t, dir, "second")
}

func TestFailedChangeStoresNothing(t *testing.T) {
	dir := t.TempDir()
	f := open(t, dir)
	check(t, f.Transform(patience, add("{old")))
	refusal := errors.New("no")
	if err := f.Transform(patience, func([]byte) ([]byte, error) { return []byte("new"), refusal }); !errors.Is(err, refusal) {
		t.Errorf("got %v, want the change's own error", err)
	}
	if err := f.Transform(patience, func([]byte) ([]byte, error) {
		return make([]byte, lockfile.MaxSize+1),
			nil
	}); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("got %v, want the limit", err)
	}
	if err := lockfile.Update(f, patience, func(*int) error { return nil }); err == nil ||
		!strings.Contains(err.Error(), name) {
		t.Errorf("got %v, want an error that names the garbled file", err)
	}
	expect(t, dir, "{old")
}

func TestLinkIsSetAsideAndNotFollowed(t *testing.T) {
	dir, bait := t.TempDir(), filepath.Join(t.TempDir(), "bait")
	check(t, errors.Join(os.WriteFile(bait, []byte("secret"), 0o600), os.Symlink(bait, dir+"/"+name),
		os.Symlink(bait+".absent", dir+"/lock")))
	f := open(t, dir)
	if data, err := f.Read(); err == nil {
		t.Errorf("it read %q through the link", data)
	}
	check(t, f.Transform(patience, add("fresh")))
	expect(t, dir, "fresh")
	if data, _ := os.ReadFile(dir + "/" + name + ".bad"); string(data) != "secret" {
		t.Errorf("what was set aside leads to %q", data)
	}
	if _, err := os.Lstat(bait + ".absent"); err == nil {
		t.Error("the lock was made through a link")
	}
}

// verbatim is no JSON at all, so encoding/json would refuse it in both directions.
type verbatim struct{ text string }

func (v *verbatim) MarshalJSON() ([]byte, error) { return []byte(v.text), nil }

func (v *verbatim) UnmarshalJSON(data []byte) error {
	v.text = string(data)
	return nil
}

func TestUpdateCallsAValuesOwnMethodsDirectly(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		check(t, lockfile.Update(open(t, dir), patience, func(v *verbatim) error { v.text += "{ \n"; return nil }))
	}
	expect(t, dir, "{ \n{ \n")
}
