package code

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
)

const (
	maxDiffBytes = 1 << 20  // of the patches that are kept
	maxReadBytes = 32 << 20 // of the files that patches are made of
)

// A repository is the tree's own, or a submodule's.
type repository struct {
	root, prefix string
	commit       string // to compare with
}

// A suspect is a file that git cannot vouch for by its times and size.
type suspect struct {
	File
	remoded bool
	dropped bool // from the index, so git takes it for deleted
}

// suspects also reports whether git suspects nothing but code.
func (r repository) suspects(code []File) (suspects []suspect, onlyCode bool, err error) {
	out, err := git(r.root, "diff-index", "-z", "--raw", "--no-abbrev", "--no-renames",
		"--ignore-submodules=all", r.commit, "--")
	if err != nil {
		return nil, false, err
	}
	seen, pairs := map[string]bool{}, records(out)
	for pair := range slices.Chunk(pairs, 2) {
		about := strings.Fields(strings.TrimPrefix(pair[0], ":")) // two modes, two blobs and a letter
		f := File{Path: pair[len(pair)-1], Tracked: true}
		if len(about) == 5 && !seen[f.Path] && isCode(f, true) {
			f.blob, seen[f.Path] = about[2], true
			suspects = append(suspects, suspect{f, about[4] != "D" && about[0] != about[1], about[4] == "D"})
		}
	}
	for _, f := range code {
		if !seen[f.Path] && (f.unheard || !f.Tracked) {
			suspects = append(suspects, suspect{File: f})
		}
	}
	return suspects, 2*len(seen) == len(pairs), nil
}

func (r repository) differences(code []File) ([]*difference, error) {
	suspects, onlyCode, err := r.suspects(code)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(suspects, func(a, b suspect) int { return byWorth(a.Path, b.Path) })
	var known, forGit []*difference
	room := int64(maxReadBytes)
	for _, f := range suspects {
		content, size := r.hash(f.Path)
		absent := content == gone && (f.unheard || strings.Trim(f.blob, "0") == "") // as in a sparse checkout
		if absent || content == f.blob && !f.remoded {
			continue
		}
		d := &difference{Path: r.prefix + f.Path, Content: content, Untracked: !f.Tracked}
		fits := size <= room
		if fits {
			room -= size
		}
		switch {
		case fits && !f.Tracked:
			d.Patch = creation(r.root+"/"+f.Path, d.Path)
		case fits && !f.unheard && (!f.dropped || content == gone) && len(forGit) < mostArguments:
			forGit = append(forGit, d)
			continue
		}
		known = append(known, d)
	}
	onlyThose := onlyCode && !slices.ContainsFunc(known, func(d *difference) bool { return !d.Untracked })
	patched, err := r.patch(forGit, onlyThose)
	return append(known, patched...), err
}

// hash is the name that git would give the file's contents.
func (r repository) hash(name string) (content string, size int64) {
	name = r.root + "/" + name
	info, err := os.Lstat(name)
	if err != nil || !info.Mode().IsRegular() && info.Mode()&fs.ModeSymlink == 0 {
		return gone, 0
	}
	sum := sha1.New()
	if len(r.commit) == 2*sha256.Size {
		sum = sha256.New()
	}
	fmt.Fprintf(sum, "blob %d\x00", info.Size())
	if target, err := os.Readlink(name); err == nil {
		fmt.Fprint(sum, target)
	} else if file, err := os.Open(name); err == nil {
		_, _ = io.Copy(sum, file) // what cannot be read counts as different
		file.Close()
	}
	return hex.EncodeToString(sum.Sum(nil)), info.Size()
}

// patch has git make the patches. It leaves out a file for which git has none, as
// when only its line ends were converted. With onlyThose, no other file differs,
// so git is given no paths, which in a wide tree take it seconds to match.
func (r repository) patch(differences []*difference, onlyThose bool) ([]*difference, error) {
	if len(differences) == 0 {
		return nil, nil
	}
	args := []string{"diff-index", "--patch", "--binary", "--no-renames", "--ignore-submodules=all",
		"--src-prefix=a/" + r.prefix, "--dst-prefix=b/" + r.prefix, r.commit, "--"}
	byHeading := map[string]*difference{}
	for _, d := range differences {
		byHeading[heading(d.Path)] = d
		if !onlyThose {
			args = append(args, strings.TrimPrefix(d.Path, r.prefix))
		}
	}
	out, err := git(r.root, args...)
	if err != nil {
		return nil, err
	}
	for out != "" {
		end := strings.Index(out, "\ndiff --git ") + 1
		patch := out[:cmp.Or(end, len(out))]
		out = out[len(patch):]
		if d := byHeading[patch[:strings.IndexByte(patch, '\n')+1]]; d != nil {
			d.Patch += strings.Clone(patch) // a file that has become a link has two
		}
	}
	return slices.DeleteFunc(differences, func(d *difference) bool { return d.Patch == "" }), nil
}

func heading(name string) string {
	return "diff --git " + quote("a/"+name) + " " + quote("b/"+name) + "\n"
}

// creation is the patch that makes a file, or "" if it is too large or no plain text.
func creation(file, name string) string {
	info, err := os.Lstat(file)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxDiffBytes {
		return ""
	}
	data, err := os.ReadFile(file)
	if err != nil || slices.Contains(data, 0) {
		return ""
	}
	mode := "100644"
	if info.Mode()&0o100 != 0 {
		mode = "100755"
	}
	patch := heading(name) + "new file mode " + mode + "\n"
	if len(data) == 0 {
		return patch
	}
	text, ended := strings.CutSuffix(string(data), "\n")
	patch += fmt.Sprintf("--- /dev/null\n+++ %s\t\n@@ -0,0 +1,%d @@\n+%s\n",
		quote("b/"+name), strings.Count(text, "\n")+1, strings.ReplaceAll(text, "\n", "\n+"))
	if !ended {
		patch += "\\ No newline at end of file\n"
	}
	return patch
}

// quote writes a path as git does.
func quote(name string) string {
	var out []byte
	for _, c := range []byte(name) {
		switch i := strings.IndexByte("\a\b\t\n\v\f\r\"\\", c); {
		case i >= 0:
			out = append(out, '\\', `abtnvfr"\`[i])
		case c < ' ' || c == 0x7f:
			out = fmt.Appendf(out, `\%03o`, c)
		default:
			out = append(out, c)
		}
	}
	if len(out) == len(name) {
		return name
	}
	return `"` + string(out) + `"`
}

// byWorth puts programs first, and then configuration.
func byWorth(a, b string) int {
	rank := func(name string) int { return slices.Index([]Kind{Configuration, Program}, KindOf(name)) }
	return rank(b) - rank(a)
}

// limitPatches drops the largest of the least worth, until the rest fit.
func limitPatches(differences []*difference) {
	room := maxDiffBytes
	for _, d := range slices.SortedStableFunc(slices.Values(differences), func(a, b *difference) int {
		return cmp.Or(byWorth(a.Path, b.Path), len(a.Patch)-len(b.Patch))
	}) {
		if len(d.Patch) > room {
			d.Patch = ""
		}
		room -= len(d.Patch)
	}
}
