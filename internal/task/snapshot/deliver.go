package snapshot

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/text/display"
)

const draftPrefix = ".gpurun-draft-"

// Deliver brings all outputs so far to the real tree. The job's id goes into the
// names of those that are set aside. It does nothing for "", or for a snapshot that has gone.
func (h Hold) Deliver(job string) Receipt { return h.bring(job, true) }

// Publish is Deliver for a task that still runs. It does what takes no copying and meets no other file.
func (h Hold) Publish() { h.bring("", false) }

func (h Hold) bring(job string, all bool) Receipt {
	if h == "" {
		return Receipt{}
	}
	s, err := h.open()
	if errors.Is(err, fs.ErrNotExist) {
		return Receipt{}
	}
	if err != nil {
		return Receipt{Stuck: stuck(h.root(), err)}
	}
	defer s.close()
	return s.deliver(job, all)
}

// KeepPublishing lets people watch a task's outputs as they come, for as long as it runs.
func (h Hold) KeepPublishing(running func() bool) {
	for rest := time.Second; ; rest = min(2*rest, 30*time.Second) {
		time.Sleep(rest)
		if !running() {
			return
		}
		h.Publish()
	}
}

func stuck(where string, err error) string {
	return fmt.Sprintf("not all its outputs could be moved out of %s (%s); copy them from there",
		display.Text(where), display.Text(err.Error()))
}

// A delivery is the work of one call.
type delivery struct {
	*session
	Receipt
	job    string
	all    bool
	copied entries

	seen    map[string]bool // of what the ledgers list
	outputs []string
	renamed map[string]string // links that a task has moved: the real files, by their new names
	wrote   bool
}

func (s *session) deliver(job string, all bool) Receipt {
	copied, err := readLedger(s.file(copiedName))
	if err != nil {
		return Receipt{Stuck: stuck(s.root()+s.Top, err)}
	}
	d := &delivery{session: s, job: job, all: all, copied: copied.Files}
	d.seen, d.renamed = map[string]bool{}, map[string]string{}
	d.walk("/")
	d.followRenames()
	for _, file := range d.outputs {
		d.check(file, d.bring(file))
	}
	d.followRemovals()
	if d.wrote {
		s.save()
	}
	const told = 10
	if more := len(d.Notes) - told; more > 0 {
		d.Notes = append(d.Notes[:told], fmt.Sprintf("and likewise %d more, with job-%s in their names", more, job))
	}
	return d.Receipt
}

// check passes over a file that a running task has removed meanwhile.
func (d *delivery) check(file string, err error) {
	if err != nil && d.Stuck == "" && stampOf(d.root()+file).exists() {
		d.Stuck = stuck(d.root()+d.Top, err)
	}
}

func (d *delivery) walk(dir string) {
	items, err := os.ReadDir(d.root() + dir)
	d.check(dir, err)
	for _, item := range items {
		file := filepath.Join(dir, item.Name())
		d.seen[file] = true
		switch kind := item.Type(); {
		case kind.IsDir() && item.Name() == "__pycache__":
		case kind.IsDir():
			if d.Dirs[file] == nil {
				d.outputs = append(d.outputs, file)
			}
			d.walk(file)
		case kind == fs.ModeSymlink && d.isOurLink(file):
		case kind.IsRegular() || kind == fs.ModeSymlink:
			if d.isNew(file) {
				d.outputs = append(d.outputs, file)
			}
		}
	}
}

// isOurLink is false for a task's copy of one, which is an output.
func (d *delivery) isOurLink(file string) bool {
	actual := d.linkedTo(file)
	if actual == "" || actual == file {
		return actual != ""
	}
	if d.Dirs[filepath.Dir(actual)] == nil || d.linkedTo(actual) == actual || d.Files[file] != nil {
		return false
	}
	d.renamed[file] = actual
	return true
}

// isNew takes a copy that has changed, but was not written, for one that a power cut has damaged.
func (d *delivery) isNew(file string) bool {
	if given := d.Files[file]; given != nil {
		return stampOf(d.root()+file) != given.Own
	}
	copied := d.copied[file]
	if copied == nil || !d.all {
		return copied == nil
	}
	own := stampOf(d.root() + file)
	return own.written != copied.Own.written || !own.sameFile(copied.Own) && own.size != copied.Own.size
}

// followRenames does to real files what a task has done to their links, as when
// it keeps its last checkpoint as last.old. Each waits until its new name is free.
func (d *delivery) followRenames() {
	for len(d.renamed) > 0 {
		names, sources := slices.Sorted(maps.Keys(d.renamed)), slices.Collect(maps.Values(d.renamed))
		free := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(sources, name) })
		file := names[max(0, free)]
		from := d.renamed[file]
		delete(d.renamed, file)
		d.wrote = true
		seen := d.Linked[file]
		delete(d.Linked, from) // so that it is never overwritten, should it stay
		if !stampOf(from).exists() {
			continue
		}
		err := os.MkdirAll(filepath.Dir(file), 0o777)
		if actual := stampOf(file); err == nil && actual.exists() &&
			(seen == nil || !actual.sameFile(seen.Real) || slices.Contains(sources, file)) {
			err = d.setAside(file)
		}
		if err == nil {
			err = os.Rename(from, file)
		}
		if err == nil {
			d.Linked[file] = &entry{Path: file, Real: stampOf(file)}
			err = d.relink(file)
		}
		d.check(file, err)
	}
}

func (d *delivery) bring(file string) error {
	own := stampOf(d.root() + file)
	if own.is(unix.S_IFDIR) {
		return d.bringDir(file, own)
	}
	given, place := d.Files[file], file
	if given != nil {
		place = cmp.Or(given.Aside, file)
	}
	actual := stampOf(place)
	var err error
	switch {
	case !own.exists(), !d.all && d.linkedTo(file) != "": // of which only a delivery can tell
		return nil
	case actual.sameFile(own):
	case !actual.exists():
		err = d.put(file, place, false)
	case d.mayReplace(file, actual) && actual.written <= own.written:
		err = d.put(file, place, true)
	case !d.all:
		return nil
	case d.sameContents(file, place):
		d.Files[file], d.wrote = &entry{Path: file, Own: own}, true // the real one is not ours to remove
		return nil
	case actual.written < own.written && !actual.is(unix.S_IFDIR) && !d.isSource(file):
		err = d.setAside(place)
		if err == nil {
			err = d.put(file, place, false)
		}
	default:
		place = freeName(file + ".job-" + d.job)
		err = d.put(file, place, false)
		if err == nil {
			d.note("%s has been written by another since, so the job's own is %s", file, place)
		}
	}
	if source := d.linkedTo(file); err == nil && source != "" {
		d.Notes = append(d.Notes, fmt.Sprintf("%s is no copy of %s but a link to it, "+
			"since the task copied the snapshot's link; use cp -L", display.Text(file), display.Text(source)))
	}
	if err == nil {
		given = &entry{Path: file, Own: own, Real: stampOf(place)}
		if place != file {
			given.Aside = place
		}
		d.Files[file], d.wrote = given, true
	}
	return err
}

// mayReplace reports whether the real file is the one that the task has seen, and has meant to replace.
func (d *delivery) mayReplace(file string, actual stamp) bool {
	if known := cmp.Or(d.Files[file], d.Linked[file]); known != nil {
		return actual.sameFile(known.Real)
	}
	return d.copied[file] != nil && actual == d.copied[file].Real
}

// isSource picks a file whose real one has the user's edits, which a task's change to its old copy must not displace.
func (d *delivery) isSource(file string) bool { return d.copied[file] != nil && !d.copied[file].Loose }

func (d *delivery) bringDir(dir string, own stamp) error {
	made := !stampOf(dir).exists()
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	d.Dirs[dir], d.wrote = &entry{Path: dir}, true
	if made {
		_ = unix.Chmod(dir, uint32(own.mode)&0o7777|0o700) // some file systems have no modes
		d.Files[dir] = &entry{Path: dir, Own: own, Real: stampOf(dir)}
	}
	return nil
}

func (d *delivery) setAside(file string) error {
	aside := freeName(file + ".before-job-" + cmp.Or(d.job, "output"))
	err := os.Rename(file, aside)
	if err == nil {
		d.note("%s had been written by another meanwhile, and that file is now %s", file, aside)
	}
	return err
}

func (d *delivery) note(format, file, aside string) {
	d.Notes = append(d.Notes, fmt.Sprintf(format, display.Text(file), display.Text(filepath.Base(aside))))
}

func freeName(name string) string {
	free := name
	for i := 2; stampOf(free).exists(); i++ {
		free = name + "-" + strconv.Itoa(i)
	}
	return free
}

// put gives the real tree one file, whole or not at all.
func (d *delivery) put(file, place string, replace bool) error {
	if err := os.MkdirAll(filepath.Dir(place), 0o777); err != nil {
		return err
	}
	own, draft := d.root()+file, filepath.Dir(place)+"/"+draftPrefix+strconv.FormatUint(rand.Uint64(), 36)
	defer os.Remove(draft)
	var err error
	if target := d.realTarget(file); target != "" {
		err = os.Symlink(target, draft)
	} else {
		err = os.Link(own, draft)
		if err != nil && d.all {
			err = copyFile(own, draft, true)
		}
	}
	if err != nil {
		return err
	}
	if !replace {
		err = unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, place, unix.RENAME_NOREPLACE)
		if err == nil {
			return nil
		}
		if stampOf(place).exists() {
			return &os.PathError{Op: "make", Path: place, Err: fs.ErrExist}
		}
	}
	return os.Rename(draft, place) // NFS has only this
}

// realTarget is where a task's link is to lead once the snapshot has gone, or "" for what is no link.
func (d *delivery) realTarget(file string) string {
	target, _ := os.Readlink(d.root() + file)
	return cmp.Or(d.linkedTo(file), strings.TrimPrefix(target, d.root()))
}

func (d *delivery) sameContents(file, place string) bool {
	own, actual := stampOf(d.root()+file), stampOf(place)
	if target, err := os.Readlink(place); err == nil {
		return target == d.realTarget(file)
	}
	if !own.is(unix.S_IFREG) || !actual.is(unix.S_IFREG) || own.size != actual.size {
		return false
	}
	sum := checksum(d.root() + file)
	return sum != "" && sum == checksum(place)
}

// checksum is "" for a file that cannot be read.
func checksum(file string) string {
	in, err := os.Open(file)
	if err != nil {
		return ""
	}
	defer in.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, in); err != nil {
		return ""
	}
	return string(sum.Sum(nil))
}

// followRemovals takes back what was delivered early and then removed by the task, such as an old checkpoint.
// If any code has gone too, somebody is emptying the snapshot, and the real files are all that is left.
func (d *delivery) followRemovals() {
	intact := d.Stuck == "" && d.seen[d.Top]
	for file := range d.copied {
		intact = intact && d.seen[file]
	}
	for _, file := range slices.Backward(slices.Sorted(maps.Keys(d.Files))) {
		if d.seen[file] || stampOf(d.root()+file).exists() {
			continue
		}
		given := d.Files[file]
		if place := cmp.Or(given.Aside, file); intact && isAsGiven(given, stampOf(place)) {
			os.Remove(place) // a directory stays unless it is empty
		}
		delete(d.Files, file)
		delete(d.Dirs, file)
		d.wrote = true
	}
}

// isAsGiven needs more than the inode where files have no time of birth, since its number is soon used again.
func isAsGiven(given *entry, actual stamp) bool {
	return actual.sameFile(given.Real) && (actual.born != 0 || actual == given.Real || actual.is(unix.S_IFDIR))
}
