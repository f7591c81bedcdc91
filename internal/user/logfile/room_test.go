package logfile

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	kib = int64(1) << 10
	mib = kib << 10
	gib = mib << 10
	tib = gib << 10
)

func TestAllowance(t *testing.T) {
	for name, test := range map[string]struct {
		disk
		held, cut, most int64 // most is 0 for no limit
	}{
		"a tiny disk with room":              {disk{16 * mib, 2 * mib}, 13 * mib, 0, 0},
		"a tiny disk at its reserve":         {disk{16 * mib, 1500 * kib}, 14 * mib, 0, 256 * kib},
		"an array that is 99% full":          {disk{20 * tib, 200 * gib}, 50 * gib, 0, 0},
		"an array at its reserve":            {disk{20 * tib, 63 * gib}, 5 * tib, 0, 2 * gib},
		"an array that others have filled":   {disk{20 * tib, 31 * gib}, gib, 0, gib},
		"a disk with nothing left":           {disk{tib, 0}, 300 * kib, 0, 256 * kib},
		"a flood that has been cut":          {disk{20 * tib, 5 * tib}, gib, 5 * tib, 2 * gib},
		"a log that others no longer squash": {disk{20 * tib, tib}, gib, 3 * gib, 0},
		"a disk that gives no figures":       {disk{}, tib, 0, 0},
	} {
		most, short := test.allowance(test.held, test.cut)
		if short != (test.most > 0) || short && most != test.most {
			t.Errorf("%s: got %d, %t, want %d", name, most, short, test.most)
		}
	}
}

// A fakeDisk holds some logs and what others have written.
type fakeDisk struct {
	size, others int64
	logs         []*Writer
}

func (d *fakeDisk) hold(w *Writer) {
	d.logs = append(d.logs, w)
	w.room.measure = func(*os.File) disk { return disk{d.size, d.free()} }
}

func (d *fakeDisk) free() int64 {
	free := d.size - d.others
	for _, w := range d.logs {
		free -= sizeOf(w.file)
	}
	return free
}

func TestFloodsLeaveTheReserveAndKeepTheirEnds(t *testing.T) {
	for _, count := range []int{1, 8} {
		d, output := &fakeDisk{size: 16 * mib}, lines(0, 2<<20/count)
		for range count {
			w, _ := newLog(t)
			d.hold(w)
		}
		least := d.free()
		for at := 0; at < len(output); at += 16 << 10 {
			for _, w := range d.logs {
				_, _ = w.Write(output[at : at+16<<10])
				least = min(least, d.free())
			}
		}
		if reserve := d.size / reserveShare; least < reserve*3/4 || least > reserve*5/4 {
			t.Errorf("%d logs left %d bytes at the least, want about %d", count, least, reserve)
		}
		wantEnds(t, contents(t, d.logs[0].file.Name()), output)
	}
}

func TestFloodTakesTheDiskOnlyOnce(t *testing.T) {
	w, _ := newLog(t)
	new(fakeDisk{size: 4 * mib}).hold(w)
	w.Drain(bytes.NewReader(lines(0, 1<<18)))
	for range 100 {
		if w.Drain(bytes.NewReader(lines(0, 4096))); w.Size() > minAllowance+pieceSize {
			t.Fatalf("it has grown to %d bytes", w.Size())
		}
	}
}

func TestDiskThatOthersFill(t *testing.T) {
	w, path := newLog(t)
	d := &fakeDisk{size: 64 * mib, others: 63 * mib}
	d.hold(w)
	output := lines(0, 1<<18)
	_, _ = w.Write(output[:250*kib])
	if contents(t, path) != string(output[:250*kib]) {
		t.Error("a modest log was not kept whole")
	}
	_, _ = w.Write(output[250*kib : mib])
	squeezed := GapIn(path)
	d.others = 0
	_, _ = w.Write(output[mib:])
	if GapIn(path) != squeezed {
		t.Error("it was cut again although there was room")
	}
	wantEnds(t, contents(t, path), output)
}

// ranApart runs the test in a process of its own, unless this is that one. A limit
// on the size of files would also hit the go command's record of what a test opens.
func ranApart(t *testing.T) bool {
	if os.Getenv("APART") != "" {
		return false
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "APART=1")
	if said, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, said)
	}
	return true
}

// limitFiles stands in for a quota: the kernel refuses a write although the disk has room.
func limitFiles(t *testing.T, size int64) (lift func()) {
	var old unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &old))
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(size), Max: old.Max}))
	return func() { must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &old)) }
}

func TestRefusalGivesRoomBackAndLosesNoLatestOutput(t *testing.T) {
	if ranApart(t) {
		return
	}
	w, path := newLog(t)
	new(fakeDisk{size: tib}).hold(w)
	output := lines(0, 1<<20)
	lift := limitFiles(t, 4*mib+5)
	_, _ = w.Write(output[:8*mib])
	lift()
	if w.Size() > 2*mib {
		t.Errorf("it holds %d bytes", w.Size())
	}
	wantEnds(t, contents(t, path), output[:8*mib])

	w.room.until = time.Now()
	_, _ = w.Write(output[8*mib:])
	if w.Size() < 8*mib {
		t.Errorf("an hour later it holds only %d bytes", w.Size())
	}
	if !outOfRoom(&os.PathError{Err: unix.EDQUOT}) {
		t.Error("a quota is not taken for a lack of room")
	}
}

func TestWhatCouldNotBeWrittenIsCounted(t *testing.T) {
	if ranApart(t) {
		return
	}
	w, path := newLog(t)
	lift := limitFiles(t, 200*kib)
	_, _ = w.Write(lines(0, int(201*kib/lineSize)))
	fmt.Fprint(w, "more")
	lift()
	fmt.Fprint(w, "last\n")
	if got := contents(t, path)[200*kib:]; got != "gpurun: warning: 1028 bytes of output could not be written here\nlast\n" {
		t.Errorf("it ends %q", got)
	}
}

func TestCopyKeepsWhatTheFileHeldAndGetsNoIndex(t *testing.T) {
	path, earlier, output := t.TempDir()+"/copy", strings.Repeat("earlier\n", 1<<17), lines(0, 1<<18)
	must(t, os.WriteFile(path, []byte(earlier), 0o600))
	w, err := OpenCopy(path)
	must(t, err)
	defer w.Close()
	var warnings []string
	w.warn = func(words string) { warnings = append(warnings, words) }
	new(fakeDisk{size: 2 * mib}).hold(w)
	_, _ = w.Write(output)
	log, kept := strings.CutPrefix(contents(t, path), earlier)
	if _, err := os.Stat(IndexPath(path)); err == nil || !kept || len(warnings) != 1 {
		t.Errorf("index: %v; earlier output kept: %t; warnings: %q", err, kept, warnings)
	}
	wantEnds(t, log, output)
}

func TestCopyWithRoomIsWholeWhenTheLogIsNot(t *testing.T) {
	w, path := newLog(t)
	new(fakeDisk{size: mib}).hold(w)
	c, output := StartCopy(path, path+".copy", func(words string) { t.Error(words) }), lines(0, 1<<19)
	stalled := false
	for at := 0; at < len(output); at += pieceSize {
		_, _ = w.Write(output[at : at+pieceSize])
		stalled = stalled || w.forCopy.spent
	}
	if !c.CatchUp(time.Minute) {
		t.Error("it never caught up")
	}
	c.Finish()
	if stalled {
		t.Skip("the machine held the copy up for over a second")
	}
	if copied := contents(t, path+".copy"); copied != string(output) || GapIn(path).Bytes == 0 {
		t.Errorf("the copy has %d bytes of %d, and the log %d", len(copied), len(output), w.Size())
	}
}

func TestCopyThatIsStuckDoesNotKeepTheWriter(t *testing.T) {
	w, path := newLog(t)
	new(fakeDisk{size: mib}).hold(w)
	must(t, unix.Mkfifo(path+".fifo", 0o600))
	c, output := StartCopy(path, path+".fifo", func(words string) { t.Error(words) }), lines(0, 1<<19)
	_, _ = w.Write(output)
	go c.Finish()
	wantEnds(t, contents(t, path+".fifo"), output)
}
