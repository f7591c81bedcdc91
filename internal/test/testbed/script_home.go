package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"gpurun/internal/test/confine"
)

// A homeDisk is one user's home on a file system that a script can break. It is
// mounted in a namespace that only one thread has, which starts the script's commands.
type homeDisk struct {
	path  string
	calls chan func()
	undo  []func() error
}

func (s *script) home(args []string) {
	faults := map[string]func(*homeDisk) error{
		"full": (*homeDisk).fill, "read-only": (*homeDisk).protect, "hangs": (*homeDisk).hang, "works": (*homeDisk).mend,
	}
	switch fault := faults[args[1]]; {
	case args[1] == "apart" && s.disk == nil:
		uid, err := strconv.Atoi(args[0])
		check(s, err)
		s.setHomeApart(uid)
	case fault == nil || s.disk == nil || s.disk.path != s.bed.Path("home-"+args[0]):
		s.Fatalf("expected: UID apart, once, and then UID full|read-only|hangs|works")
	default:
		check(s, s.disk.inside(func() error { return fault(s.disk) }))
	}
}

func (s *script) setHomeApart(uid int) {
	const probe = "command -v mkfs.ext4 && command -v fsfreeze && losetup --find && exec 3<>/dev/fuse"
	if exec.Command("unshare", "--mount", "sh", "-c", probe).Run() != nil {
		s.env.T().Skip("a home that breaks takes root, a mount namespace, a loop device and FUSE")
	}
	name, image := "home-"+strconv.Itoa(uid), s.bed.Path(".home-disk")
	d := &homeDisk{path: s.bed.Path(name), calls: make(chan func())}
	go func() {
		runtime.LockOSThread() // for good, so that the namespace goes with the thread
		for call := range d.calls {
			call()
		}
	}()
	s.Cleanup(func() {
		err := d.inside(d.mend)
		close(d.calls)
		if err != nil {
			s.Errorf("cannot mend the home: %v", err)
		}
	})
	s.disk = d
	check(s, d.inside(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		const setUp = `mount --make-rprivate / && mkfs.ext4 -q -m 0 -N 256 -O ^has_journal "$0" 8M &&
			mkdir -p "$1" && mount -o loop "$0" "$1" && mkdir -m 700 "$1/.run" && chown "$2:$2" "$1" "$1/.run"`
		if said, err := exec.Command("sh", "-ec", setUp, image, d.path, strconv.Itoa(uid)).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, said)
		}
		return nil
	}))
}

// inside calls do where the disk is mounted, if there is one.
func (d *homeDisk) inside(do func() error) error {
	if d == nil {
		return do()
	}
	result := make(chan error)
	d.calls <- func() { result <- do() }
	return <-result
}

// fill uses up the blocks and the inodes, so that not even an empty file can be made.
func (d *homeDisk) fill() error {
	filler := d.path + "/filler"
	d.undo = append(d.undo, func() error { return os.RemoveAll(filler) })
	err := os.Mkdir(filler, 0o700)
	for i := 0; err == nil; i++ {
		err = os.WriteFile(filler+"/"+strconv.Itoa(i), nil, 0o600)
	}
	if errors.Is(err, unix.ENOSPC) {
		err = os.WriteFile(filler+"/0", make([]byte, 8<<20), 0o600)
	}
	if !errors.Is(err, unix.ENOSPC) {
		return errors.Join(errors.New("the home did not fill up"), err)
	}
	return nil
}

// protect covers the home with a read-only view of itself. A mount that somebody
// writes to cannot be remounted, so the view is made read-only where nobody uses it.
func (d *homeDisk) protect() error {
	view := d.path + ".view"
	if err := errors.Join(os.MkdirAll(view, 0o700), unix.Mount(d.path, view, "", unix.MS_BIND, "")); err != nil {
		return err
	}
	if err := unix.Mount("", view, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""); err != nil {
		return err
	}
	return d.cover(view, "", unix.MS_MOVE, "")
}

func (d *homeDisk) cover(source, kind string, flags uintptr, options string) error {
	err := unix.Mount(source, d.path, kind, flags, options)
	if err == nil {
		d.undo = append(d.undo, func() error { return unix.Unmount(d.path, unix.MNT_DETACH) })
	}
	return err
}

// hang is a file server that has gone away. Writes to open files block on the
// frozen disk, and all use of a path on a FUSE mount that nobody serves.
func (d *homeDisk) hang() error {
	// Nothing can kill a writer to a frozen disk. So the thaw is left to a process
	// outside the Bed, and comes even if the test is killed.
	guard := exec.Command("sh", "-c",
		`exec 3<"$0"; fsfreeze -f "$0" && echo frozen && cat; exec fsfreeze -u /proc/self/fd/3`, d.path)
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	guard.ExtraFiles = []*os.File{nil, confine.Reprieve()}
	hold, holdErr := guard.StdinPipe()
	says, saysErr := guard.StdoutPipe()
	if err := errors.Join(holdErr, saysErr, guard.Start()); err != nil {
		return err
	}
	d.undo = append(d.undo, func() error { return errors.Join(hold.Close(), guard.Wait()) })
	if _, err := says.Read(make([]byte, 16)); err != nil {
		return fmt.Errorf("cannot freeze the home: %w", err)
	}
	server, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	d.undo = append(d.undo, func() error { return unix.Close(server) })
	return d.cover("gone", "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", server))
}

func (d *homeDisk) mend() (err error) {
	for ; len(d.undo) > 0; d.undo = d.undo[:len(d.undo)-1] {
		err = errors.Join(err, d.undo[len(d.undo)-1]())
	}
	return err
}
