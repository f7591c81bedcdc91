package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/task/code"
	"gpurun/internal/text/display"
)

const (
	smallFile = 1 << 20 // a larger one is copied only if it is source
	maxBytes  = 256 << 20
	maxFiles  = 100_000
)

// choose lists what is to be copied. named are the absolute paths of what the command names.
func choose(top string, named []string) (entries, error) {
	files, err := candidates(top)
	if err != nil {
		return nil, err
	}
	chosen := entries{}
	for _, f := range files {
		kind, actual := code.KindOf(f.Path), stampOf(top+"/"+f.Path)
		placeholder := slices.Contains([]string{".gitkeep", ".keep", ".gitignore"}, path.Base(f.Path))
		large := actual.size > smallFile && kind != code.Program && kind != code.Configuration ||
			actual.size > 16*smallFile && kind != code.Program // a data set in JSON
		made := f.NamedLikeOutput() || !f.Tracked && kind == code.Data
		if (actual.is(unix.S_IFREG) || actual.is(unix.S_IFLNK)) && !placeholder && !large && !made {
			loose := kind == code.Data || !f.Tracked && (kind == code.Unknown || path.Ext(f.Path) == ".json")
			chosen[top+"/"+f.Path] = &entry{Path: top + "/" + f.Path, Real: actual, Loose: loose}
		}
	}
	for _, name := range named {
		file := physical(name)
		kind, actual := code.KindOf(file), stampOf(file)
		source := (kind == code.Program || kind == code.Configuration) &&
			!(code.File{Path: path.Base(file)}).NamedLikeOutput()
		if source && actual.is(unix.S_IFREG) && actual.size <= smallFile && chosen[file] == nil {
			chosen[file] = &entry{Path: file, Real: actual, Loose: kind == code.Configuration}
		}
	}
	return chosen, checkSize(top, chosen)
}

// physical resolves the links on the way to a file, but not the file itself.
func physical(file string) string {
	dir, name := filepath.Split(file)
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		return filepath.Join(resolved, name)
	}
	return filepath.Clean(file)
}

func candidates(top string) (files []code.File, err error) {
	if code.Top(top) == top {
		files, err = code.List(top)
		if !code.NoGit(err) {
			return files, err
		}
	}
	err = filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		inTree := strings.TrimPrefix(name, top+"/")
		switch {
		case name == top:
			return err
		case err != nil || entry.IsDir() && !code.MayHoldCode(top, inTree):
			return fs.SkipDir
		case len(files) > maxFiles:
			return fs.SkipAll // it is refused as it is
		case !entry.IsDir() && entry.Name() != ".git" && code.KindOf(name) != code.Data:
			files = append(files, code.File{Path: inTree})
		}
		return nil
	})
	if len(files) > maxFiles {
		return nil, errors.New(display.Text(top) + " has over 100,000 files, and is not in git; " +
			"put the code in git, and have it ignore the data")
	}
	return files, err
}

func checkSize(top string, chosen entries) error {
	const block = 4096
	var total int64
	sizes := map[string]int64{}
	for file, e := range chosen {
		total += e.Real.size
		first, _, _ := strings.Cut(strings.TrimPrefix(file, top+"/"), "/")
		sizes[first] += e.Real.size + block
	}
	if total <= maxBytes && len(chosen) <= maxFiles {
		return nil
	}
	bySize := func(a, b string) int { return cmp.Compare(sizes[a], sizes[b]) }
	largest := slices.MaxFunc(slices.Sorted(maps.Keys(sizes)), bySize)
	return fmt.Errorf("it would copy %s in %s, and the limit is %s in 100,000; the largest part is %s, "+
		"so have git ignore that if it is no code", display.MiB(total>>20), display.Count(len(chosen), "file"),
		display.MiB(maxBytes>>20), display.Text(filepath.Join(top, largest)))
}
