// Package record keeps the one account of a job that outlasts its processes.
//
// A record is a file ID.UID.record in the pool's lasting directory, which is on
// a local disk, and only its user can read it. It has a slot for the job and one
// for each run of a sweep, and then a header that never changes. All its space is
// taken when it is made and a slot is rewritten in place, so a full disk loses no verdict.
//
// Whoever keeps a job or a run holds the lock on its slot, and shares it with the
// process that would take its place. So the lock is free exactly when the job has
// no keeper, and only one who takes it may act for the job.
package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/sys/shareddir"
	"gpurun/internal/sys/wire"
)

// The file is a block with the magic and the number of the last run, the slots, and the header.
const (
	magic  = "gpurun record 1\n"
	suffix = ".record"
)

// Header says whose record it is, and enough of the job to stop it and to write its line in the history.
type Header struct {
	Entry *state.Job // as it joined
	Spec  *job.Spec  // without its environment, input and plan
	Home  string     // where its user's job directories are

	// Tombstone is set in the record that stands for a lost one. It is the boot in
	// which the job's keeper may still live, and come looking.
	Tombstone string

	unknown wire.Unknown
}

// Fields implements wire.Object.
func (h *Header) Fields(c *wire.Codec) *wire.Unknown {
	wire.Nested(c, "entry", &h.Entry)
	wire.Nested(c, "spec", &h.Spec)
	wire.String(c, "home", &h.Home)
	wire.String(c, "tombstone", &h.Tombstone)
	return &h.unknown
}

// Record is one opening of a record. Its locks go when it, and every copy of its descriptor, is closed.
type Record struct {
	Header
	LastRun  int64
	file     *os.File
	inMemory bool
}

// ErrDamaged says that a record, or a slot of it, cannot be believed.
var ErrDamaged = errors.New("its record is damaged")

// Name is the file of a job's record.
func Name(uid int, id int64) string {
	return strconv.FormatInt(id, 10) + "." + strconv.Itoa(uid) + suffix
}

// IDs lists the jobs of a user that have a record, in ascending order.
func IDs(dir *shareddir.Dir, uid int) (ids []int64) {
	names, _ := dir.Names() // then none can be opened either
	ending := "." + strconv.Itoa(uid) + suffix
	for _, name := range names {
		number, found := strings.CutSuffix(name, ending)
		if id, err := strconv.ParseInt(number, 10, 64); found && err == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Draft is a record that has yet to be made. All its runs are Queued.
type Draft struct {
	Header
	Life    Life
	LastRun int64
}

func (d Draft) content() io.Reader {
	start := make([]byte, 2*slotSize)
	binary.LittleEndian.PutUint64(start[copy(start, magic):], uint64(d.LastRun))
	d.Life.encode(start[slotSize:])
	if d.LastRun == 0 {
		return bytes.NewReader(wire.Marshal(start, &d.Header)) // in one write
	}
	return io.MultiReader(bytes.NewReader(start), io.LimitReader(zeros{}, d.LastRun*slotSize),
		bytes.NewReader(wire.Marshal(nil, &d.Header)))
}

// Create makes the record, and takes the lock of the job's own slot.
func (d Draft) Create(dir *shareddir.Dir) (r *Record, err error) {
	r = &Record{Header: d.Header, LastRun: d.LastRun}
	r.file, err = create(dir, r.ID(), 0, d.content())
	if err != nil {
		return nil, err
	}
	return r, nil
}

// CreateInMemory makes one that nobody else can find, and that goes with the job's processes.
func (d Draft) CreateInMemory() (*Record, error) {
	fd, err := unix.MemfdCreate("record", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("make its record", err)
	}
	r := &Record{Header: d.Header, LastRun: d.LastRun, file: os.NewFile(uintptr(fd), "record"), inMemory: true}
	if _, err := io.Copy(r.file, d.content()); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func create(dir *shareddir.Dir, id, run int64, content io.Reader) (*os.File, error) {
	name := Name(os.Geteuid(), id)
	fd, err := unix.Openat(dir.Fd(), name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &os.PathError{Op: "create", Path: dir.Path(name), Err: err}
	}
	r := &Record{file: os.NewFile(uintptr(fd), dir.Path(name))}
	// It is locked before it can be read, so nobody finds it without a keeper.
	err = errors.Join(r.file.Chmod(0o600), r.Lock(run))
	if err == nil {
		_, err = io.Copy(r.file, content)
	}
	if err != nil {
		return nil, errors.Join(err, dir.Remove(name), r.file.Close())
	}
	return r.file, nil
}

// Open opens a record. Others can put any file in its place, so one that is not the user's own does not exist.
func Open(dir *shareddir.Dir, uid int, id int64) (*Record, error) {
	name := Name(uid, id)
	fd, err := unix.Openat(dir.Fd(), name, unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EISDIR) || errors.Is(err, unix.EACCES) {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: dir.Path(name), Err: err}
	}
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Mode != unix.S_IFREG|0o600 || int(info.Uid) != uid {
		unix.Close(fd)
		return nil, &os.PathError{Op: "open", Path: dir.Path(name), Err: fs.ErrNotExist}
	}
	r, err := Read(os.NewFile(uintptr(fd), dir.Path(name)))
	if err == nil && r.ID() != id {
		r.Close()
		return nil, ErrDamaged // it has been renamed
	}
	return r, err
}

// Read takes over a file that is a record, with whatever locks it has.
func Read(file *os.File) (*Record, error) {
	r := &Record{file: file}
	if err := r.readHeader(); err != nil {
		file.Close()
		return nil, err
	}
	return r, nil
}

func (r *Record) readHeader() error {
	const mostRuns = 1 << 20
	start := make([]byte, len(magic)+8)
	if _, err := r.file.ReadAt(start, 0); err != nil || string(start[:len(magic)]) != magic {
		return ErrDamaged
	}
	r.LastRun = int64(min(binary.LittleEndian.Uint64(start[len(magic):]), mostRuns))
	text, err := io.ReadAll(io.NewSectionReader(r.file, offsetOf(r.LastRun+1), 1<<30))
	if err != nil || wire.Unmarshal(string(text), &r.Header) != nil || r.Entry == nil || r.Spec == nil {
		return ErrDamaged
	}
	return nil
}

// Reopen is another opening of the same file, with no lock.
func (r *Record) Reopen() (*Record, error) {
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(r.Fd()), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: r.file.Name(), Err: err}
	}
	return r.over(os.NewFile(uintptr(fd), r.file.Name())), nil
}

func (r *Record) over(file *os.File) *Record {
	other := *r
	other.file = file
	return &other
}

// Unread takes over a file that is a record, for writing its slots. Its header is left empty.
func Unread(file *os.File) *Record { return &Record{file: file} }

// ID is the job's.
func (r *Record) ID() int64 {
	id, _ := r.Entry.Key.Split()
	return id
}

// Fd is for sharing the record's locks with another process.
func (r *Record) Fd() int { return int(r.file.Fd()) }

// File is the same, for a child.
func (r *Record) File() *os.File { return r.file }

// Close lets go of the record.
func (r *Record) Close() { r.file.Close() }

// Sync returns once a power cut can no longer undo what has been written.
func (r *Record) Sync() error { return r.file.Sync() }

// Content is the whole file.
func (r *Record) Content() io.Reader { return io.NewSectionReader(r.file, 0, 1<<40) }

// Removed reports whether the file has lost its name.
func (r *Record) Removed() bool {
	var info unix.Stat_t
	return !r.inMemory && unix.Fstat(r.Fd(), &info) == nil && info.Nlink == 0
}

// Remove removes the record, unless its name has passed to another.
func (r *Record) Remove(dir *shareddir.Dir) {
	if !r.Removed() && !r.inMemory {
		_ = dir.Remove(Name(r.Entry.UID, r.ID())) // or the next to find it does
	}
}

// ErrTombstone says that the job was cancelled while its record was missing.
var ErrTombstone = errors.New("the job has been cancelled")

// Replant puts a record that has been removed back, and returns it with the lock
// of a slot. A sweep's keepers each do so, and the first copies the whole.
func (r *Record) Replant(dir *shareddir.Dir, run int64) (*Record, error) {
	next, err := Open(dir, os.Geteuid(), r.ID())
	if errors.Is(err, fs.ErrNotExist) {
		file, err := create(dir, r.ID(), run, r.Content())
		if err != nil {
			return nil, err
		}
		return r.over(file), nil
	}
	if err != nil {
		return nil, err
	}
	switch {
	case next.Spec.Submitted != r.Spec.Submitted:
		err = fmt.Errorf("another job has taken id %d", r.ID())
	case next.Tombstone != "":
		err = ErrTombstone
	default:
		err = next.Lock(run)
	}
	if err == nil {
		err = next.copySlot(r, run)
	}
	if err != nil {
		next.Close()
		return nil, err
	}
	return next, nil
}
