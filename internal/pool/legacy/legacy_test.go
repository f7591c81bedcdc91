package legacy

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

const twoFree = `{"avail": [true, true], "user": [null, null], "task": [null, null], "task_pid": [null, null],
	"task_start": [null, null], "gpu_name": [null, null]}`

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, contents string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "gpu_scheduler_info")
	must(t, os.WriteFile(path, []byte(contents), 0o666))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func hold(t *testing.T, path string, work func(*File)) {
	t.Helper()
	f, err := Open(path, 0)
	must(t, err)
	work(f)
	must(t, f.Close())
}

func wantJSON(t *testing.T, path, want string) {
	t.Helper()
	var have, wanted any
	must(t, errors.Join(json.Unmarshal([]byte(read(t, path)), &have), json.Unmarshal([]byte(want), &wanted)))
	if !reflect.DeepEqual(have, wanted) {
		t.Errorf("got  %s\nwant %s", read(t, path), want)
	}
}

func claimed(pid any, started time.Time) string {
	return fmt.Sprintf(`{"avail": [false], "user": ["u"], "task": [["python", "t.py"]], "task_pid": [%v], "task_start": [%q], "gpu_name": ["0"]}`,
		pid, started.Format(time.DateTime))
}

func child(t *testing.T) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("sleep", "600")
	must(t, cmd.Start())
	child := proc.Child(cmd.Process.Pid)
	t.Cleanup(func() { _, _ = child.Signal(unix.SIGKILL), cmd.Wait() })
	return cmd
}

func TestMissingFileIsNeverCreated(t *testing.T) {
	path := filepath.Join(t.TempDir(), "none")
	hold(t, path, func(f *File) {
		if f != nil || f.Size() != 0 || f.Claims() != nil {
			t.Errorf("got %+v", f)
		}
		f.Mirror([]Mirror{{}})
		f.Release(0)
	})
	if _, err := os.Lstat(path); err == nil {
		t.Error("it was created")
	}
}

func TestEmptyFileHasNoGPUsAndStaysEmpty(t *testing.T) {
	path := write(t, "")
	hold(t, path, func(f *File) {
		f.Mirror([]Mirror{{}})
		if f.Size() != 0 {
			t.Errorf("size %d", f.Size())
		}
	})
	if got := read(t, path); got != "" {
		t.Errorf("it became %q", got)
	}
}

func TestOnlyLiveClaimsCount(t *testing.T) {
	live, zombie, dead, now := child(t), child(t), child(t), time.Now()
	must(t, errors.Join(proc.Child(zombie.Process.Pid).Signal(unix.SIGKILL), proc.Child(dead.Process.Pid).Signal(unix.SIGKILL)))
	must(t, unix.Waitid(unix.P_PID, zombie.Process.Pid, nil, unix.WEXITED|unix.WNOWAIT, nil))
	_ = dead.Wait()
	for name, test := range map[string]struct {
		contents string
		held     bool
	}{
		"running":           {claimed(live.Process.Pid, now), true},
		"another user's":    {claimed(1, now.Add(time.Minute)), true},
		"another time zone": {claimed(live.Process.Pid, now.Add(-330*time.Minute)), true},
		"about to start":    {`{"avail": [false], "user": [null], "task": [null], "task_pid": [null]}`, true},
		"pid of a group":    {claimed(-999999, now), true},
		"pid too large":     {claimed(1<<40, now), true},
		"dead":              {claimed(dead.Process.Pid, now), false},
		"zombie":            {claimed(zombie.Process.Pid, now), false},
		"reused in minutes": {claimed(live.Process.Pid, now.Add(-7*time.Minute)), false},
		"reused in days":    {claimed(live.Process.Pid, now.Add(-72*time.Hour)), false},
		"free":              {`{"avail": [true]}`, false},
	} {
		t.Run(name, func(t *testing.T) {
			path := write(t, test.contents)
			hold(t, path, func(f *File) {
				if claims := f.Claims(); (len(claims) == 1) != test.held {
					t.Errorf("claims: %+v", claims)
				}
				f.Mirror([]Mirror{{Job: "3"}})
			})
			if mirrored := strings.Contains(read(t, path), markPrefix); mirrored == test.held {
				t.Errorf("after mirroring: %s", read(t, path))
			}
		})
	}
}

func TestClaimIsDescribedAndCanBeReleased(t *testing.T) {
	pid, started := child(t).Process.Pid, time.Unix(time.Now().Unix(), 0)
	path := write(t, claimed(pid, started))
	hold(t, path, func(f *File) {
		want := []Claim{{User: "u", Command: []string{"python", "t.py"}, PID: pid, Started: started}}
		if got := f.Claims(); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		for index := -1; index <= 1; index++ {
			f.Release(index)
		}
	})
	wantJSON(t, path, `{"avail":[true],"user":[null],"task":[null],"task_pid":[null],"task_start":[null],"gpu_name":[null]}`)
}

func TestMirrorsComeAndGo(t *testing.T) {
	path := write(t, twoFree)
	started := time.Date(2030, 1, 2, 3, 4, 5, 0, time.Local)
	job := Mirror{Claim{Index: 1, User: "é😀", Command: []string{"train"}, PID: 1, Started: started}, "38", "1,5"}
	hold(t, path, func(f *File) { f.Mirror([]Mirror{job, {Claim: Claim{Index: 5}}, {Claim: Claim{Index: -1}}}) })
	wantJSON(t, path, `{"avail":[true,false],"user":[null,"é😀"],"task":[null,["[gpurun job 38]","train"]],
		"task_pid":[null,1],"task_start":[null,"2030-01-02 03:04:05"],"gpu_name":[null,"1,5"]}`)
	if got := read(t, path); !strings.Contains(got, `\u00e9\ud83d\ude00`) {
		t.Errorf("not ASCII: %s", got)
	}

	respaced := strings.ReplaceAll(read(t, path), `",`, `", `)
	must(t, os.WriteFile(path, []byte(respaced), 0o666))
	hold(t, path, func(f *File) {
		if claims := f.Claims(); claims != nil {
			t.Errorf("imported its own mirror: %+v", claims)
		}
		f.Mirror([]Mirror{job})
	})
	if read(t, path) != respaced {
		t.Error("it was rewritten with nothing to change")
	}

	hold(t, path, func(f *File) { f.Mirror(nil) })
	wantJSON(t, path, twoFree)
}

func TestUnknownKeysSurviveInTheSameFile(t *testing.T) {
	path := write(t, `{"avail": [true], "later": {"n": 12345678901234567890}}`)
	before, err := os.Stat(path)
	must(t, err)
	hold(t, path, func(f *File) { f.Mirror([]Mirror{{Job: "1"}}) })
	after, err := os.Stat(path)
	must(t, err)
	if got := read(t, path); !os.SameFile(before, after) || !strings.Contains(got, `"later":{"n":12345678901234567890}`) {
		t.Errorf("same inode: %v; contents: %s", os.SameFile(before, after), got)
	}
}

func TestLockExcludesAndIsWaitedFor(t *testing.T) {
	path := write(t, twoFree)
	first, err := Open(path, 0)
	must(t, err)
	opened := make(chan error)
	go func() {
		f, err := Open(path, time.Minute)
		opened <- errors.Join(err, f.Close())
	}()
	if _, err := Open(path, 5*time.Millisecond); !errors.Is(err, ErrBusy) {
		t.Errorf("got %v, want ErrBusy", err)
	}
	must(t, first.Close())
	must(t, <-opened)
}

func TestReadOnlyFileIsStillHonoured(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can write any file")
	}
	path := write(t, `{"avail": [false, true]}`)
	must(t, os.Chmod(path, 0o444))
	f, err := Open(path, 0)
	must(t, err)
	f.Mirror([]Mirror{{Claim: Claim{Index: 1}}})
	if claims, err := f.Claims(), f.Close(); len(claims) != 1 || !errors.Is(err, errReadOnly) {
		t.Errorf("got %+v, %v", claims, err)
	}
}

func TestForeignAndGarbledFilesAreRefusedByName(t *testing.T) {
	text := func(contents string) func(_, path string) error {
		return func(_, path string) error { return os.WriteFile(path, []byte(contents), 0o666) }
	}
	for name, plant := range map[string]func(target, path string) error{
		"symbolic link": os.Symlink,
		"hard link":     os.Link,
		"FIFO":          func(_, path string) error { return unix.Mkfifo(path, 0o666) },
		"directory":     func(_, path string) error { return os.Mkdir(path, 0o777) },
		"huge":          text(twoFree + strings.Repeat(" ", maxFileBytes)),
		"torn":          text(twoFree[:30]),
		"no avail":      text(`{"other": 1}`),
		"bad avail":     text(`{"avail": [null]}`),
		"bad column":    text(`{"avail": [true], "user": 3}`),
	} {
		t.Run(name, func(t *testing.T) {
			target := write(t, twoFree)
			path := target + ".planted"
			must(t, plant(target, path))
			for range 2 { // a refusal leaves no lock behind
				if f, err := Open(path, 0); f != nil || err == nil || errors.Is(err, ErrBusy) ||
					!strings.Contains(err.Error(), path) {
					t.Errorf("got %v, %v", f, err)
				}
			}
		})
	}
}

func FuzzMirroringKeepsTheFileAndItsClaims(f *testing.F) {
	f.Add([]byte(twoFree))
	f.Add([]byte(`{"avail": [false, true, false], "task": ["x", 3, ["[gpurun job 1]"], 4], "task_pid": ["7"], "é": null}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := parse(data)
		if err != nil {
			return
		}
		before := &File{table: parsed}
		var starting []int
		for _, claim := range before.Claims() {
			if claim.PID == 0 {
				starting = append(starting, claim.Index)
			}
		}
		before.Mirror([]Mirror{{Job: "1"}, {Claim: Claim{Index: 1}, Job: "2"}})
		data, err = before.table.encode()
		must(t, err)
		parsed, err = parse(data)
		must(t, err)
		after := &File{table: parsed}
		if after.Size() != before.Size() {
			t.Fatalf("the size went from %d to %d", before.Size(), after.Size())
		}
		for _, index := range starting {
			if claim, held := after.claim(index); !held || claim.mirrored() {
				t.Errorf("the claim on %d is gone: %s", index, data)
			}
		}
	})
}
