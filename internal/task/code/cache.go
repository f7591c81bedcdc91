package code

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/atomicfile"
	"gpurun/internal/sys/wire"
)

// A tree's last survey is kept, so that a job in an untouched tree starts no git.

// A pass is one look at the times of a survey's files and directories.
type pass struct {
	fingerprint string
	latest      time.Time
}

// pass also notes which files have been touched since the job was submitted.
func (s *survey) pass(submitted time.Time) (p pass) {
	s.touched = map[string]time.Time{}
	top, err := unix.Open(s.Top, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return pass{latest: time.Now()}
	}
	defer unix.Close(top)
	names := slices.Concat(s.Files, s.Dirs, s.NewDirs)
	sum, buffer := fnv.New64a(), make([]byte, 0, 16)
	for i, m := range marksOf(top, names) {
		buffer = binary.LittleEndian.AppendUint64(buffer[:0], m.inode)
		sum.Write(binary.LittleEndian.AppendUint64(buffer, uint64(m.changed)))
		changed := time.Unix(0, m.changed)
		if changed.After(p.latest) {
			p.latest = changed
		}
		if i < len(s.Files) && since(submitted, changed) {
			s.touched[names[i]] = changed
		}
	}
	p.fingerprint = strconv.FormatUint(sum.Sum64(), 36)
	return p
}

// A mark has the time of a file's last change of any kind. A rename may leave its time of writing as it was.
type mark struct {
	inode   uint64
	changed int64
}

// marksOf shares a large tree among a few threads.
func marksOf(dir int, names []string) []mark {
	const threads, leastEach = 8, 2000
	marks, each := make([]mark, len(names)), max(len(names)/threads+1, leastEach)
	fill := func(first int) {
		for i := first; i < min(first+each, len(names)); i++ {
			var info unix.Stat_t
			_ = unix.Fstatat(dir, names[i], &info, unix.AT_SYMLINK_NOFOLLOW) // what is gone has no times
			marks[i] = mark{info.Ino, info.Ctim.Nano()}
		}
	}
	var others sync.WaitGroup
	for first := each; first < len(names); first += each {
		others.Go(func() { fill(first) })
	}
	fill(0)
	others.Wait()
	return marks
}

// settledBy reports whether any change after that moment would show in a fingerprint.
// A file's times come from a clock that moves in steps.
func (p pass) settledBy(moment time.Time) bool {
	step := 20 * time.Millisecond
	if p.latest.Nanosecond() == 0 {
		step = 2 * time.Second
	}
	return p.latest.Add(step).Before(moment)
}

// indexMark changes when git add makes code of a file, which touches nothing in the tree.
func indexMark(top string) string {
	return fmt.Sprint(marksOf(unix.AT_FDCWD, []string{gitDir(top) + "/index"})[0])
}

func (s *survey) agreesWithGit(commit string) bool {
	return s != nil && s.Commit == commit && s.Index == indexMark(s.Top)
}

func (s *survey) holds(commit string, submitted time.Time) bool {
	return s.agreesWithGit(commit) && s.Fingerprint != "" && s.pass(submitted).fingerprint == s.Fingerprint
}

func cacheFile(dir, top string) string {
	sum := fnv.New64a()
	sum.Write([]byte(top))
	return dir + "/" + strconv.FormatUint(sum.Sum64(), 36)
}

func loadSurvey(dir, top string) *survey {
	s := new(survey)
	if dir == "" || load(cacheFile(dir, top), s) != nil || s.Top != top {
		return nil
	}
	return s
}

// save also removes the surveys of trees that have not been used for a month.
func (s *survey) save(dir string) {
	if dir == "" || s.Fingerprint == "" || store(cacheFile(dir, s.Top), wire.Marshal(nil, s)) != nil {
		return
	}
	entries, _ := os.ReadDir(dir) // or next time
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 30*24*time.Hour {
			os.Remove(dir + "/" + entry.Name())
		}
	}
}

func load(file string, object wire.Object) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return wire.Unmarshal(string(data), object)
}

func store(file string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(file, data, 0o600, false)
}
