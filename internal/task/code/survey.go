package code

import (
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gpurun/internal/sys/wire"

	"golang.org/x/sys/unix"
)

// A survey says how a tree's code differs from a commit. It holds for as long as
// its files and directories are untouched.
type survey struct {
	Top, Commit string
	Index       string        // its mark
	Differences []*difference // in order
	Files       []string      // all the code, in order
	Spare       []string      // untracked files that are code only to a command that names them
	Dirs        []string      // in which git tracks something, or there is code
	NewDirs     []string      // the others in which code could appear
	Fingerprint string        // "" if something was touched as it was made

	touched map[string]time.Time // the files that have been, since the job was submitted
	earlier *survey              // of the same files, against the commit of its submission
	unknown wire.Unknown
}

func (s *survey) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "top", &s.Top)
	wire.String(c, "commit", &s.Commit)
	wire.String(c, "index", &s.Index)
	wire.Objects(c, "differences", &s.Differences)
	wire.Strings(c, "files", &s.Files)
	wire.Strings(c, "spare", &s.Spare)
	wire.Strings(c, "dirs", &s.Dirs)
	wire.Strings(c, "new_dirs", &s.NewDirs)
	wire.String(c, "fingerprint", &s.Fingerprint)
	return &s.unknown
}

// A difference is a file that is not as the commit has it.
type difference struct {
	Path      string
	Content   string // a hash, or gone
	Patch     string // "" if it is not kept
	Untracked bool

	unknown wire.Unknown
}

const gone = "gone"

func (d *difference) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "path", &d.Path)
	wire.String(c, "content", &d.Content)
	wire.String(c, "patch", &d.Patch)
	wire.Bool(c, "untracked", &d.Untracked)
	return &d.unknown
}

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

func newSurvey(top, commit string, submitted time.Time) (*survey, error) {
	s, began := &survey{Top: top, Commit: commit, Index: indexMark(top)}, time.Now()
	if err := s.add("", commit); err != nil {
		return nil, err
	}
	for _, list := range []*[]string{&s.Files, &s.Spare, &s.Dirs} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	slices.SortFunc(s.Differences, func(a, b *difference) int { return strings.Compare(a.Path, b.Path) })
	limitPatches(s.Differences)
	if p := s.pass(submitted); p.settledBy(began) {
		s.Fingerprint = p.fingerprint
	}
	return s, nil
}

// add surveys the repository whose files' paths begin with prefix.
func (s *survey) add(prefix, commit string) error {
	r := repository{root: filepath.Join(s.Top, prefix), prefix: prefix, commit: commit}
	l, err := list(r.root)
	if err != nil {
		return err
	}
	tracked := map[string]bool{".": true}
	for _, f := range l.files {
		if f.Tracked {
			addParents(tracked, f.Path)
		}
	}
	dirs, code := maps.Clone(tracked), l.files[:0]
	for _, f := range l.files {
		switch {
		case isCode(f, tracked[path.Dir(f.Path)]):
			code, s.Files = append(code, f), append(s.Files, prefix+f.Path)
			addParents(dirs, f.Path)
		case f.Tracked || f.NamedLikeOutput():
		case KindOf(f.Path) == Configuration, isScript(r.root + "/" + f.Path):
			s.Spare = append(s.Spare, prefix+f.Path)
		}
	}
	for dir := range dirs {
		s.Dirs = append(s.Dirs, path.Clean(prefix+dir))
	}
	s.addNewDirs(prefix, l.newDirs)
	differences, err := r.differences(code)
	if err != nil {
		return err
	}
	for _, d := range differences {
		s.Differences, s.Files = append(s.Differences, d), append(s.Files, d.Path)
	}
	return s.addSubmodules(r, l.submodules)
}

func isScript(file string) bool { return path.Ext(file) == "" && unix.Access(file, unix.X_OK) == nil }

func addParents(dirs map[string]bool, file string) {
	for dir := path.Dir(file); !dirs[dir]; dir = path.Dir(dir) {
		dirs[dir] = true
	}
}

// addNewDirs does not go far into what is more likely a data set than a package.
func (s *survey) addNewDirs(prefix string, dirs []string) {
	for _, dir := range dirs {
		left := 100
		// The function gives no error.
		_ = filepath.WalkDir(s.Top+"/"+prefix+dir, func(name string, entry fs.DirEntry, err error) error {
			left--
			switch {
			case err != nil || left < 0:
				return fs.SkipAll
			case entry.IsDir() && holdsNoCode(entry.Name()):
				return fs.SkipDir
			case entry.IsDir():
				s.NewDirs = append(s.NewDirs, strings.TrimPrefix(name, s.Top+"/"))
			}
			return nil
		})
	}
}

// addSubmodules compares each with the commit that the outer commit names for it.
func (s *survey) addSubmodules(r repository, names []string) error {
	if len(names) == 0 {
		return nil
	}
	out, err := git(r.root, append([]string{"ls-tree", "-z", r.commit, "--"}, names...)...)
	if err != nil {
		return err
	}
	commits := map[string]string{}
	for _, record := range records(out) {
		about, name, _ := strings.Cut(record, "\t")
		commits[name] = about[strings.LastIndexByte(about, ' ')+1:]
	}
	for _, name := range names {
		err := fs.ErrNotExist
		if commits[name] != "" {
			err = s.add(r.prefix+name+"/", commits[name])
		}
		if err != nil { // it is new, or lacks that commit
			whole := &difference{Path: r.prefix + name, Content: Head(r.root + "/" + name)}
			s.Differences = append(s.Differences, whole)
		}
	}
	return nil
}
