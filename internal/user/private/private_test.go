package private

import (
	"errors"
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
	if _, err := s.Read(1, "spec"); !errors.Is(err, fs.ErrNotExist) || s.Has(1, "spec") || s.Output(1, 0, false).Line != "" {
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
	names := []string{
		storeName("a.x", "m", "/p"), storeName("a.y", "m", "/p"), storeName("a.x", "n", "/p"), storeName("a.x", "m", "/q"),
	}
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
	for _, a := range []account{
		{home: theirs}, {home: mine, stateHome: theirs}, {stateHome: theirs + "/new/state"}, {stateHome: mixed}, {},
	} {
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
		if got := s.Output(1, int64(run), false).Line; got != test.want {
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
	must(t, errors.Join(os.Truncate(s.LogPath(id, 0), size), os.Chtimes(s.LogPath(id, 0), then, then),
		os.Chtimes(s.Dir(id), then, then)))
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

// wantCut names the jobs whose logs are cut, and sees that no job has gone.
func wantCut(t *testing.T, s *Store, jobs int, want ...int64) {
	t.Helper()
	ids, err := s.IDs()
	must(t, err)
	cut := slices.DeleteFunc(slices.Clone(ids), func(id int64) bool { return s.LogGap(id, 0).Bytes == 0 })
	if len(ids) != jobs || !slices.Equal(cut, want) {
		t.Errorf("of jobs %v the logs of %v are cut, want %v of %d jobs", ids, cut, want, jobs)
	}
}

func TestPruneBySizeCutsTheLargestLogsAndRemovesNoJob(t *testing.T) {
	s, _ := newStore(t)
	for id, kib := range map[int64]int64{1: 500, 2: 1200, 3: 600, 4: 1100} {
		agedJob(t, s, id, time.Duration(10-id)*minAge, kib<<10)
	}
	before := s.lastChange(2)
	s.pruneTo(2<<20, nil)
	wantCut(t, s, 4, 2, 4)
	if after := s.lastChange(2); !after.Equal(before) {
		t.Errorf("the cut has moved the job's last change from %v to %v", before, after)
	}
}

func TestOneFreshHugeLogCostsNoOtherJobAnything(t *testing.T) {
	s, _ := newStore(t)
	agedJob(t, s, 1, 3*minAge, 500<<10)
	writeLog(t, s, 2, 0, "first\n"+strings.Repeat("more\n", 1<<20)+"last\n")
	writeLog(t, s, 3, 7, strings.Repeat("more\n", 1<<20))
	s.pruneTo(2<<20, nil)
	wantCut(t, s, 3, 2)
	log, err := s.Read(2, logName)
	must(t, err)
	if text := string(log); !strings.HasPrefix(text, "first\n") || !strings.Contains(text, "more\ngpurun: warning: ") ||
		s.Output(2, 0, false).Line != "last" {
		t.Errorf("the log has lost one of its ends, or its gap is not marked")
	}
	if s.CutRuns(3) != 1 {
		t.Error("a run's log was passed over")
	}
}

func TestLiveAndRecentLogsAreNeitherCutNorCounted(t *testing.T) {
	s, _ := newStore(t)
	agedJob(t, s, 1, 3*minAge, 900<<10)
	agedJob(t, s, 2, 3*minAge, 3<<20)
	agedJob(t, s, 3, time.Hour, 1500<<10)
	agedJob(t, s, 4, time.Hour, 1500<<10)
	agedJob(t, s, 5, 3*minAge, 3<<20)
	must(t, s.Write(5, "hold", nil, false))
	must(t, os.Chtimes(s.Dir(5)+"/hold", time.Time{}, time.Now().AddDate(1, 0, 0))) // as for a job in Slurm
	s.pruneTo(2<<20, func(id int64) bool { return id == 2 })
	wantCut(t, s, 5)
}
