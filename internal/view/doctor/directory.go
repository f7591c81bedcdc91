package doctor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/shareddir"
	"gpurun/internal/text/display"
	"gpurun/internal/user/private"
	"gpurun/lockfile"
)

const (
	enter     = unix.R_OK | unix.W_OK | unix.X_OK
	leastRoom = 1 << 20
)

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// nearest is the path itself, or the first directory above it that exists.
func nearest(path string) string {
	for !exists(path) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return path
}

// readShared does not create a directory that is missing.
func readShared(path, name string) ([]byte, error) {
	if !exists(path) {
		return nil, fs.ErrNotExist
	}
	dir, err := shareddir.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadFile(name, lockfile.MaxSize)
}

func checkDirectory(check, path string, chosen bool) Finding {
	quoted := display.Quote(path)
	if !exists(path) {
		if err := unix.Faccessat(unix.AT_FDCWD, nearest(path)+"/", unix.W_OK|unix.X_OK, unix.AT_EACCESS); err != nil {
			return found(check, Problem, "%s cannot be made in %s: %v", path, nearest(path),
				err).so("sudo install -d -m 777 %s", quoted)
		}
		return fine(check, "%s is made by the first job", path)
	}
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFDIR {
		return found(check, Problem, "%s is not a directory", path).so("sudo rm %s", quoted)
	}
	if group := queue.MissingGroup(path); group != "" {
		return found(check, Problem, "%s is for the group %s, which you are not in", path, group).
			so("ask an administrator for sudo usermod -aG %s %s, then log in again", display.Quote(group),
				display.Quote(display.User(os.Geteuid())))
	}
	if err := unix.Faccessat(unix.AT_FDCWD, path, enter, unix.AT_EACCESS); err != nil {
		return found(check, Problem, "you cannot use %s (mode %04o, owner %s): %v", path, info.Mode&0o7777,
			display.User(int(info.Uid)), err).
			so("sudo chmod 777 %s, or join its group", quoted)
	}
	dir, err := shareddir.Open(path)
	if err != nil {
		return found(check, Problem, "%v", err).so("sudo rm %s", quoted)
	}
	defer dir.Close()
	var disk unix.Statfs_t
	_ = unix.Fstatfs(dir.Fd(), &disk) // with no figures it counts as local and roomy
	return judgeDirectory(check, path, info.Mode&0o7777, &disk, chosen)
}

func judgeDirectory(check, path string, mode uint32, disk *unix.Statfs_t, chosen bool) Finding {
	quoted := display.Quote(path)
	switch {
	case mode&unix.S_ISVTX != 0:
		return found(check, Problem, "%s is sticky, so one user cannot replace another's files", path).so("sudo chmod -t %s",
			quoted)
	case disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < leastRoom || disk.Files > 0 && disk.Ffree == 0:
		return found(check, Problem, "the file system of %s is full",
			path).so("free some space there; see df %s and df -i %[1]s", quoted)
	case isNetwork(int64(disk.Type)): //nolint:unconvert // its type varies with the architecture
		return found(check, Problem,
			"%s is on a network file system, where a job on one machine looks dead from another", path).
			so("set GPURUN_DIR to a directory on a local disk")
	case mode&0o007 == 0o007:
		return fine(check, "%s is open to every user", path)
	case mode&0o070 == 0o070:
		return fine(check, "%s is open to its group", path)
	case chosen:
		return found(check, Warning, "%s has mode %04o, so only its owner can queue there", path,
			mode).so("chmod 777 %s, if others share these GPUs", quoted)
	}
	return found(check, Problem, "%s has mode %04o, so only its owner can use gpurun", path, mode).so("sudo chmod 777 %s",
		quoted)
}

func isNetwork(fileSystem int64) bool {
	const lustre, gpfs, beegfs = 0x0bd00bd0, 0x47504653, 0x19830326
	switch fileSystem {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, lustre, gpfs, beegfs:
		return true
	}
	return false
}

func checkState(dir string) Finding {
	const check = "queue"
	lock, path := filepath.Join(dir, "lock"), filepath.Join(dir, "state.json")
	if holder, err := proc.Read(proc.LockHolder(lock)); err == nil && holder.Stopped() {
		return found(check, Problem, "%s (pid %d) was stopped while it held the lock, so no job can start", holder.Name,
			holder.PID).
			so("its owner or root must run kill -CONT %d", holder.PID)
	}
	if err := unix.Faccessat(unix.AT_FDCWD, lock, unix.R_OK, unix.AT_EACCESS); err != nil && exists(lock) {
		return found(check, Problem, "you cannot open %s: %v", lock, err).so("sudo chmod 666 %s", display.Quote(lock))
	}
	data, err := readShared(dir, filepath.Base(path))
	switch {
	case errors.Is(err, fs.ErrPermission) && exists(path):
		return found(check, Problem, "%v", err).so("sudo chmod 644 %s", display.Quote(path))
	case err != nil && !exists(path):
		return fine(check, "there is no state to read")
	}
	if err == nil {
		_, err = state.Decode(data)
	}
	switch {
	case errors.As(err, new(*state.NewerError)):
		return explained(check, Problem, err, "upgrade gpurun")
	case err != nil:
		return found(check, Warning, "%s is damaged: %v", path,
			err).so("run gpurun --status, which sets it aside; jobs put themselves back")
	}
	return fine(check, "%s is sound", path)
}

func checkJobFiles(pool string) Finding {
	const check, remedy = "job-files", "set XDG_STATE_HOME to a directory of your own"
	root := filepath.Dir(private.Open(pool).Dir(1))
	if root == os.DevNull {
		return found(check, Warning, "you have no home of your own, so -d and --rerun do not work").so(remedy)
	}
	if err := unix.Faccessat(unix.AT_FDCWD, nearest(root)+"/", enter, unix.AT_EACCESS); err != nil {
		return found(check, Warning, "you cannot write in %s (%v), so -d and --rerun do not work", nearest(root),
			err).so(remedy)
	}
	return fine(check, "your logs go to %s", root)
}
