package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

const homeSize = 8 << 20

// A homeDisk is one user's home on a file system that a script can break. It is
// mounted in a namespace that only one thread has, which starts the script's commands.
//
// It takes no block device and freezes no file system. Those belong to the whole
// machine, outlive a killed test, and leave writers that nothing can kill.
type homeDisk struct {
	path   string
	calls  chan func()
	server *exec.Cmd // nil unless the home is remote
	undo   []func() error
}

func (s *script) home(args []string) {
	faults := map[string]func(*homeDisk) error{
		"full": (*homeDisk).fill, "read-only": (*homeDisk).protect, "hangs": (*homeDisk).hang, "works": (*homeDisk).mend,
	}
	switch fault := faults[args[1]]; {
	case (args[1] == "apart" || args[1] == "remote") && s.disk == nil:
		uid, err := strconv.Atoi(args[0])
		check(s, err)
		s.setHomeApart(uid, args[1] == "remote")
	case fault == nil || s.disk == nil || s.disk.path != s.bed.Path("home-"+args[0]):
		s.Fatalf("expected: UID apart|remote, once, and then UID full|read-only|hangs|works")
	default:
		check(s, s.disk.inside(func() error { return fault(s.disk) }))
	}
}

func (s *script) setHomeApart(uid int, remote bool) {
	if exec.Command("unshare", "--mount", "true").Run() != nil {
		s.env.T().Skip("a home that breaks takes root and a mount namespace")
	}
	if remote && exec.Command("sh", "-c", "command -v bindfs && exec 3<>/dev/fuse").Run() != nil {
		s.env.T().Skip("a remote home takes FUSE and bindfs")
	}
	d := &homeDisk{path: s.bed.Path("home-" + strconv.Itoa(uid)), calls: make(chan func())}
	go func() {
		runtime.LockOSThread() // for good, so that the namespace goes with the thread
		for call := range d.calls {
			call()
		}
	}()
	s.Cleanup(func() {
		err := d.inside(d.mend)
		close(d.calls)
		d.endServer()
		if err != nil {
			s.Errorf("cannot mend the home: %v", err)
		}
	})
	s.disk = d
	check(s, d.inside(func() error { return d.mount(uid) }))
	if remote {
		check(s, d.inside(d.serve))
	}
}

func (d *homeDisk) mount(uid int) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	const setUp = `mount --make-rprivate / && mkdir -p "$0" &&
		mount -t tmpfs -o "size=$2,nr_inodes=256,mode=755" home "$0" && mkdir -m 700 "$0/.run" && chown "$1:$1" "$0" "$0/.run"`
	cmd := exec.Command("sh", "-ec", setUp, d.path, strconv.Itoa(uid), strconv.Itoa(homeSize))
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	return nil
}

// serve puts a file server in front of the home. With no cache, every look-up reaches it.
func (d *homeDisk) serve() error {
	server := exec.Command("bindfs", "-f", "-o", "attr_timeout=0,entry_timeout=0", d.path, d.path)
	if err := server.Start(); err != nil {
		return err
	}
	d.server = server
	var err error
	settled := poll(func() bool {
		var disk unix.Statfs_t
		err = unix.Statfs(d.path, &disk)
		return err != nil || disk.Type == unix.FUSE_SUPER_MAGIC
	})
	if !settled {
		return errors.New("bindfs did not mount the home")
	}
	return err
}

func (d *homeDisk) signalServer(sig unix.Signal) error {
	return proc.Child(d.server.Process.Pid).Signal(sig)
}

func (d *homeDisk) endServer() {
	if d.server != nil {
		_, _ = d.signalServer(unix.SIGKILL), d.server.Wait() // it may have ended already
	}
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
		err = os.WriteFile(filler+"/0", make([]byte, homeSize+1), 0o600)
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
	err := unix.Mount(view, d.path, "", unix.MS_MOVE, "")
	if err == nil {
		d.undo = append(d.undo, func() error { return unix.Unmount(d.path, unix.MNT_DETACH) })
	}
	return err
}

// hang is a file server that has gone away. All use of a path blocks, and so do writes to open files.
func (d *homeDisk) hang() error {
	if d.server == nil {
		return errors.New("only a remote home can hang")
	}
	d.undo = append(d.undo, func() error { return d.signalServer(unix.SIGCONT) })
	if err := d.signalServer(unix.SIGSTOP); err != nil {
		return err
	}
	return unix.Waitid(unix.P_PID, d.server.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
}

func (d *homeDisk) mend() (err error) {
	for ; len(d.undo) > 0; d.undo = d.undo[:len(d.undo)-1] {
		err = errors.Join(err, d.undo[len(d.undo)-1]())
	}
	return err
}
