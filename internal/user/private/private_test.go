package private

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) (store *Store, home string) {
	t.Helper()
	home = t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_STATE_HOME", "")
	return Open(filepath.Join(home, "pool")), home
}

func writeLog(t *testing.T, s *Store, id, run int64, text string) {
	t.Helper()
	file, err := s.OpenLog(id, run)
	must(t, err)
	_, err = file.WriteString(text)
	must(t, errors.Join(err, file.Close()))
}

func wantIDs(t *testing.T, s *Store, want ...int64) {
	t.Helper()
	if got, err := s.IDs(); err != nil || !slices.Equal(got, want) {
		t.Errorf("got ids %v (%v), want %v", got, err, want)
	}
}

func TestReadingCreatesNothing(t *testing.T) {
	s, home := newStore(t)
	wantIDs(t, s)
	s.Prune(nil)
	must(t, s.Remove(1, "spec"))
	if _, err := s.Read(1, "spec"); !errors.Is(err, fs.ErrNotExist) || s.Has(1, "spec") || s.LastLine(1, 0) != "" {
		t.Errorf("a missing file was found: %v", err)
	}
	if entries, _ := os.ReadDir(home); len(entries) > 0 {
		t.Errorf("created %v", entries)
	}
}

func TestFilesAreReplacedListedAndRemoved(t *testing.T) {
	s, _ := newStore(t)
	must(t, s.Write(10, "spec", []byte("the first"), true))
	must(t, s.Write(10, "spec", []byte("second"), false))
	_, err := s.Make(9)
	must(t, err)
	wantIDs(t, s, 9, 10)
	if data, err := s.Read(10, "spec"); string(data) != "second" || !s.Has(10, "spec") {
		t.Errorf("got %q, %v", data, err)
	}
	must(t, s.Remove(10, "spec"))
	if entries, _ := os.ReadDir(s.Dir(10)); len(entries) > 0 {
		t.Errorf("left %v", entries)
	}
	if s.Write(10, "../spec", nil, false) == nil {
		t.Error("wrote outside the job's directory")
	}
}

func TestModesIgnoreTheUmask(t *testing.T) {
	for _, umask := range []int{0, 0o777} {
		s, home := newStore(t)
		func() {
			defer unix.Umask(unix.Umask(umask))
			must(t, s.Write(1, "spec", nil, true))
			writeLog(t, s, 2, 7, "")
			unlock, err := s.Lock("restore")
			must(t, err)
			unlock()
			s.Prune(nil)
		}()
		must(t, filepath.Walk(filepath.Join(home, ".local"), func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode() != fs.ModeDir|0o700 && info.Mode() != 0o600 {
				t.Errorf("with umask %o, %s is %v", umask, path, info.Mode())
			}
			return err
		}))
	}
}

func TestHostsAndPoolsNeverCollide(t *testing.T) {
	names := []string{storeName("a.x", "m", "/p"), storeName("a.y", "m", "/p"), storeName("a.x", "n", "/p"), storeName("a.x", "m", "/q")}
	if slices.Sort(names); len(slices.Compact(names)) != 4 {
		t.Errorf("got %q", names)
	}
}

func TestEverySpellingOfAPoolSharesAStore(t *testing.T) {
	s, home := newStore(t)
	want := s.Dir(1)
	must(t, errors.Join(os.Symlink(home, filepath.Join(home, "link")), os.Mkdir(filepath.Join(home, "pool"), 0o777)))
	t.Chdir(home)
	for _, spelling := range []string{"pool", home + "/pool/", home + "/link/pool"} {
		if got := Open(spelling).Dir(1); got != want {
			t.Errorf("%s leads to %s, want %s", spelling, got, want)
		}
	}
}

func TestMissingHomeIsAnErrorAndIsNotCreated(t *testing.T) {
	_, home := newStore(t)
	t.Setenv("HOME", filepath.Join(home, "missing"))
	s := Open("/pool")
	_, makeErr := s.Make(1)
	_, logErr := s.OpenLog(1, 0)
	if makeErr == nil || logErr == nil || s.Write(1, "spec", nil, false) == nil || os.MkdirAll(s.Dir(1), 0o700) == nil {
		t.Errorf("something worked: %v, %v, %s", makeErr, logErr, s.Dir(1))
	}
}

func TestAnotherUsersBaseIsNeverUsed(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a directory to another user")
	}
	theirs, mine, mixed := t.TempDir(), t.TempDir(), t.TempDir()
	must(t, os.MkdirAll(theirs+"/.local/state", 0o700)) // as an earlier sudo leaves it
	must(t, os.Mkdir(mixed+"/gpurun", 0o777))
	must(t, errors.Join(os.Chown(theirs, 4321, 4321), os.Chown(mixed+"/gpurun", 4321, 4321)))
	for _, a := range []account{{home: theirs}, {home: mine, stateHome: theirs}, {stateHome: theirs + "/new/state"}, {stateHome: mixed}, {}} {
		a.passwdHome = func(int) string { return mine }
		if p, err := a.locate("/pool"); err != nil || !strings.HasPrefix(p.root, mine+"/.local/state/gpurun/") {
			t.Errorf("%+v leads to %q, %v", a, p.root, err)
		}
		a.passwdHome = func(int) string { return "" }
		if p, err := a.locate("/pool"); err == nil {
			t.Errorf("%+v with no passwd entry leads to %q", a, p.root)
		}
	}
}

func TestLastLine(t *testing.T) {
	s, _ := newStore(t)
	for run, test := range []struct{ log, want string }{
		{"one\ntwo\n", "two"},
		{"no newline", "no newline"},
		{"boom\r\n \r\ngpurun: job 3 failed\n\n", "boom"},
		{"10%\r50%\r", "50%"},
		{strings.Repeat("x\n", lastLineWindowBytes) + "end\n", "end"},
		{"gpurun: only ours\n", ""},
	} {
		writeLog(t, s, 1, int64(run), test.log)
		writeLog(t, s, 1, int64(run), "") // opening again must not truncate
		if got := s.LastLine(1, int64(run)); got != test.want {
			t.Errorf("case %d: got %q, want %q", run, got, test.want)
		}
	}
}

func TestLockExcludesUntilUnlocked(t *testing.T) {
	s, _ := newStore(t)
	unlock, err := s.Lock("restore")
	must(t, err)
	rival, err := os.Open(filepath.Join(filepath.Dir(s.Dir(1)), "restore.lock"))
	must(t, err)
	defer rival.Close()
	if err := unix.Flock(int(rival.Fd()), unix.LOCK_SH|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Errorf("a rival got %v", err)
	}
	unlock()
	must(t, unix.Flock(int(rival.Fd()), unix.LOCK_EX|unix.LOCK_NB))
}

func agedJob(t *testing.T, s *Store, id int64, age time.Duration, size int64) {
	t.Helper()
	writeLog(t, s, id, 0, "")
	then := time.Now().Add(-age)
	must(t, errors.Join(os.Truncate(s.LogPath(id, 0), size), os.Chtimes(s.LogPath(id, 0), then, then), os.Chtimes(s.Dir(id), then, then)))
}

func TestPruneByAgeAtMostHourly(t *testing.T) {
	s, _ := newStore(t)
	for id := range int64(3) {
		agedJob(t, s, id+1, maxAge+time.Hour, 0)
	}
	agedJob(t, s, 4, maxAge-time.Hour, 0)
	writeLog(t, s, 3, 0, "still writing, in an old directory")
	s.Prune(func(id int64) bool { return id == 2 })
	wantIDs(t, s, 2, 3, 4)
	s.Prune(nil)
	wantIDs(t, s, 2, 3, 4)
	root, then := filepath.Dir(s.Dir(1)), time.Now().Add(-2*pruneEvery)
	must(t, os.Chtimes(filepath.Join(root, stampName), then, then))
	s.Prune(nil)
	wantIDs(t, s, 3, 4)
	if _, err := os.Stat(filepath.Join(root, trashName)); err == nil {
		t.Error("the trash was left")
	}
}

func TestPruneBySizeTakesTheOldestAndSparesTheRecent(t *testing.T) {
	s, _ := newStore(t)
	for id, days := range map[int64]time.Duration{1: 2, 2: 5, 3: 4, 4: 3} {
		agedJob(t, s, id, days*minAge, 900<<10)
	}
	s.pruneTo(2<<20, func(id int64) bool { return id == 3 })
	wantIDs(t, s, 1, 3)

	s, _ = newStore(t)
	agedJob(t, s, 1, time.Hour, 3<<20)
	s.pruneTo(2<<20, nil)
	wantIDs(t, s, 1)
}

func TestFollowCopiesALogThatAppearsAndGrows(t *testing.T) {
	for name, test := range map[string]struct {
		changes *watcher
		poll    time.Duration
	}{"inotify alone": {newWatcher(), time.Hour}, "polling alone": {&watcher{}, time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			defer test.changes.close()
			if test.poll == time.Hour && test.changes.events == nil {
				t.Skip("no inotify instance is left")
			}
			s, _ := newStore(t)
			reader, writer := io.Pipe()
			done := make(chan struct{})
			log := &tail{path: s.LogPath(1, 2), offset: 2}
			defer log.close()
			go func() { writer.CloseWithError(log.follow(writer, done, test.changes, test.poll)) }()
			expect := func(want string) {
				got := make([]byte, len(want))
				if _, err := io.ReadFull(reader, got); err != nil || string(got) != want {
					t.Fatalf("got %q (%v), want %q", got, err, want)
				}
			}
			writeLog(t, s, 1, 2, "..first")
			expect("first")
			writeLog(t, s, 1, 2, "second")
			expect("second")
			must(t, os.WriteFile(s.LogPath(1, 2), []byte("anew"), 0o600))
			expect("anew")
			writeLog(t, s, 1, 2, "last")
			close(done)
			if rest, err := io.ReadAll(reader); err != nil || string(rest) != "last" {
				t.Errorf("the rest is %q, %v", rest, err)
			}
		})
	}
}

func TestFollowEndsWithNoLogOrNoReader(t *testing.T) {
	s, _ := newStore(t)
	done := make(chan struct{})
	close(done)
	must(t, View{Path: s.LogPath(1, 0)}.Follow(io.Discard, done))

	writeLog(t, s, 1, 0, "text")
	reader, writer := io.Pipe()
	reader.Close()
	if err := (View{Path: s.LogPath(1, 0)}).Follow(writer, nil); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}
