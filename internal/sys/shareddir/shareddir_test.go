package shareddir

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openAt(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(path)
	must(t, err)
	t.Cleanup(func() { d.Close() })
	return d
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if got := info.Mode() &^ fs.ModeDir; got != want {
		t.Errorf("%s has mode %v, want %v", path, got, want)
	}
}

func wantContents(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func wantNames(t *testing.T, d *Dir, want ...string) {
	t.Helper()
	got, err := d.Names()
	if slices.Sort(got); err != nil || !slices.Equal(got, want) {
		t.Errorf("got names %q (%v), want %q", got, err, want)
	}
}

func TestModesIgnoreTheUmask(t *testing.T) {
	parent := filepath.Join(t.TempDir(), "parent")
	defer unix.Umask(unix.Umask(0o077))
	d := openAt(t, filepath.Join(parent, "pool"))
	file, err := d.OpenFile("lock", os.O_RDWR|os.O_CREATE)
	must(t, err)
	must(t, errors.Join(file.Close(), d.Replace("state", nil)))
	wantMode(t, parent, 0o755)
	wantMode(t, d.Path(""), 0o777)
	wantMode(t, d.Path("lock"), 0o666)
	wantMode(t, d.Path("state"), 0o644)
	wantNames(t, d, "lock", "state")
}

func TestExistingDirectoryKeepsItsMode(t *testing.T) {
	path := t.TempDir()
	must(t, os.Chmod(path, 0o770))
	openAt(t, path)
	wantMode(t, path, 0o770)
}

func TestNewDirectoryInAStickyOneIsNotSticky(t *testing.T) {
	parent := t.TempDir()
	must(t, os.Chmod(parent, 0o777|fs.ModeSticky))
	wantMode(t, openAt(t, filepath.Join(parent, "pool")).Path(""), 0o777)
}

func TestRacingFirstUsersShareOneDirectoryAndOneFile(t *testing.T) {
	const users = 16
	parent := t.TempDir()
	path := filepath.Join(parent, "pool")
	var group sync.WaitGroup
	for range users {
		group.Go(func() {
			d, err := Open(path)
			if err != nil {
				t.Error(err)
				return
			}
			defer d.Close()
			file, err := d.OpenFile("log", os.O_WRONLY|os.O_APPEND|os.O_CREATE)
			if err == nil {
				_, err = file.WriteString("x")
				file.Close()
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	wantContents(t, filepath.Join(path, "log"), strings.Repeat("x", users))
	wantNames(t, openAt(t, parent), "pool")
	wantNames(t, openAt(t, path), "log")
}

func TestOpenDirectoryCarriesASharedLock(t *testing.T) {
	path := t.TempDir()
	d, err := Open(path)
	must(t, err)
	cleaner, err := os.Open(path)
	must(t, err)
	defer cleaner.Close()
	if err := unix.Flock(int(cleaner.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Errorf("the cleaner got %v", err)
	}
	must(t, d.Close())
	must(t, unix.Flock(int(cleaner.Fd()), unix.LOCK_EX|unix.LOCK_NB))
	openAt(t, path) // and a cleaner at work holds up nobody
}

func TestLinkToTheDirectoryIsFollowedOnlyIfTrusted(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(t.TempDir(), link))
	openAt(t, link)
	if os.Geteuid() != 0 {
		t.Skip("only root can give a link to another user")
	}
	must(t, os.Lchown(link, 4321, 4321))
	for _, spelling := range []string{link, link + "/", link + "/."} {
		if _, err := Open(spelling); err == nil || !strings.Contains(err.Error(), "uid 4321") {
			t.Errorf("%s: got %v", spelling, err)
		}
	}
}

func TestFileInTheDirectorysPlaceIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pool")
	must(t, unix.Mkfifo(path, 0o666))
	if _, err := Open(path); !errors.Is(err, unix.ENOTDIR) {
		t.Errorf("got %v", err)
	}
}

func TestMovedDirectoryIsGoneButStillUsed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pool")
	d := openAt(t, path)
	if d.Gone() {
		t.Error("gone while it is there")
	}
	must(t, os.Rename(path, path+".moved"))
	missing := d.Gone()
	must(t, os.Mkdir(path, 0o777))
	if replaced := d.Gone(); !missing || !replaced {
		t.Errorf("gone when missing: %v; when replaced: %v", missing, replaced)
	}
	must(t, d.Replace("state", []byte("here")))
	wantContents(t, path+".moved/state", "here")
	wantContents(t, d.PinnedPath("state"), "here")
}

func TestForeignThingsAreNeitherUsedNorFollowed(t *testing.T) {
	for name, plant := range map[string]func(target, path string) error{
		"symbolic link": os.Symlink,
		"dangling link": func(target, path string) error { return os.Symlink(target+".missing", path) },
		"hard link":     os.Link,
		"FIFO":          func(_, path string) error { return unix.Mkfifo(path, 0o666) },
		"socket":        func(_, path string) error { return unix.Mknod(path, unix.S_IFSOCK|0o666, 0) },
		"directory":     func(_, path string) error { return os.MkdirAll(filepath.Join(path, "inside"), 0o777) },
	} {
		t.Run(name, func(t *testing.T) {
			outside, d := openAt(t, t.TempDir()), openAt(t, t.TempDir())
			target := outside.Path("target")
			must(t, os.WriteFile(target, []byte("precious"), 0o666))
			for _, name := range []string{"state", "state.new", "lock"} {
				must(t, plant(target, d.Path(name)))
			}
			if _, err := d.ReadFile("state", 100); !errors.Is(err, ErrForeign) {
				t.Errorf("reading gave %v", err)
			}
			for _, flag := range []int{os.O_RDONLY, os.O_WRONLY | os.O_TRUNC, os.O_RDWR | os.O_CREATE} {
				if _, err := d.OpenFile("lock", flag); !errors.Is(err, ErrForeign) {
					t.Errorf("opening with %#x gave %v", flag, err)
				}
			}
			for _, contents := range []string{"one", "two"} {
				must(t, d.Replace("state", []byte(contents)))
				wantContents(t, d.Path("state"), contents)
			}
			must(t, os.WriteFile(d.Path("lock.bad"), nil, 0o666))
			aside, err := d.SetAside("lock")
			must(t, err)
			_, err = os.Lstat(aside)
			must(t, err)
			if _, err := d.OpenFile("lock", os.O_RDONLY); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("after setting it aside, opening gave %v", err)
			}
			wantContents(t, target, "precious")
			wantNames(t, outside, "target")
		})
	}
}

func TestReadFileHoldsToItsLimit(t *testing.T) {
	d := openAt(t, t.TempDir())
	must(t, d.Replace("state", []byte("12345")))
	if data, err := d.ReadFile("state", 5); string(data) != "12345" {
		t.Errorf("got %q, %v", data, err)
	}
	if _, err := d.ReadFile("state", 4); !errors.Is(err, ErrForeign) {
		t.Errorf("got %v", err)
	}
	must(t, errors.Join(d.Remove("state"), d.Remove("state")))
	if _, err := d.ReadFile("state", 5); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestReaderMeetsTheOldOrTheNew(t *testing.T) {
	d := openAt(t, t.TempDir())
	versions := [][]byte{bytes.Repeat([]byte("a"), 10), bytes.Repeat([]byte("b"), 100_000)}
	must(t, d.Replace("state", versions[0]))
	written := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 300 && err == nil; i++ {
			err = d.Replace("state", versions[i%2])
		}
		written <- err
	}()
	for len(written) == 0 {
		if data, err := d.ReadFile("state", 1<<20); !bytes.Equal(data, versions[0]) && !bytes.Equal(data, versions[1]) {
			t.Errorf("read %d bytes, %v", len(data), err)
			break
		}
	}
	must(t, <-written)
}
