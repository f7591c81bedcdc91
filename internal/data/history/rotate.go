package history

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/shareddir"
)

const (
	fileBytes    = 32 << 20
	keptBytes    = 64 << 20
	foreignBytes = 256 << 20 // no file of ours grows this large
	maxArchives  = 16
)

type limits struct{ fileBytes, keptBytes int64 }

func archiveName(number int64) string {
	return "history." + strconv.FormatInt(number, 10) + ".jsonl"
}

// archives lists the archives' numbers, newest first.
func archives(dir *shareddir.Dir) ([]int64, error) {
	names, err := dir.Names()
	var numbers []int64
	for _, name := range names {
		digits := strings.TrimSuffix(strings.TrimPrefix(name, "history."), ".jsonl")
		if n, err := strconv.ParseInt(digits, 10, 53); err == nil && n > 0 && name == archiveName(n) {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	slices.Reverse(numbers)
	return numbers, err
}

func rotate(dir *shareddir.Dir, full *os.File, limit limits) error {
	var held unix.Stat_t
	if err := unix.Fstat(int(full.Fd()), &held); err != nil {
		return err
	}
	return archiveIf(dir, limit, func(current *unix.Stat_t) bool { return current.Ino == held.Ino })
}

// archiveUnwritable keeps the lines of a file that has lost its mode, as a copy
// from a backup does, and frees its name.
func archiveUnwritable(dir *shareddir.Dir) {
	_ = archiveIf(dir, limits{keptBytes: keptBytes}, func(current *unix.Stat_t) bool {
		return current.Mode&0o666 != 0o666
	})
}

// archiveIf needs no lock. Of two rivals, the slower has either listed the same
// archives, and finds the new name taken, or listed later, and finds that the
// current file is no longer due.
func archiveIf(dir *shareddir.Dir, limit limits, due func(current *unix.Stat_t) bool) error {
	numbers, err := archives(dir)
	if err != nil {
		return err
	}
	var current unix.Stat_t
	if err := unix.Fstatat(dir.Fd(), currentName, &current, unix.AT_SYMLINK_NOFOLLOW); err != nil || !due(&current) {
		return err
	}
	next := int64(1)
	if len(numbers) > 0 {
		next = numbers[0] + 1
	}
	if err := renameIfFree(dir, currentName, archiveName(next)); err != nil {
		return err
	}
	dropOldest(dir, slices.Insert(numbers, 0, next), limit.keptBytes)
	return nil
}

func renameIfFree(dir *shareddir.Dir, from, to string) error {
	err := unix.Renameat2(dir.Fd(), from, dir.Fd(), to, unix.RENAME_NOREPLACE)
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOSYS) {
		return err
	}
	var taken unix.Stat_t
	if unix.Fstatat(dir.Fd(), to, &taken, unix.AT_SYMLINK_NOFOLLOW) == nil {
		return unix.EEXIST
	}
	return dir.Rename(from, to)
}

func dropOldest(dir *shareddir.Dir, newestFirst []int64, keep int64) {
	for i, number := range newestFirst {
		name := archiveName(number)
		var info unix.Stat_t
		if keep <= 0 || i >= maxArchives {
			_ = dir.Remove(name) // the next rotation tries again
		} else if unix.Fstatat(dir.Fd(), name, &info, unix.AT_SYMLINK_NOFOLLOW) == nil && info.Size <= foreignBytes {
			keep -= info.Size
		}
	}
}
