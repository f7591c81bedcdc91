package code

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
)

// Named lists the words of a command that may be names of files.
func Named(c *job.Command) (names []string) {
	words := c.Args
	if c.Shell {
		separates := func(r rune) bool { return strings.ContainsRune(" \t\n;&|()<>'\"", r) }
		redirection := regexp.MustCompile(`>\s*[^\s;&|()<>]+`) // its file is an output
		words = strings.FieldsFunc(redirection.ReplaceAllString(words[len(words)-1], " "), separates)
	}
	const most = 64
	for _, word := range words[:min(len(words), most)] {
		name := word[strings.LastIndexByte(word, '=')+1:]
		special := strings.HasPrefix(name, "/proc/") || strings.HasPrefix(name, "/dev/")
		if name != "" && !special && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// touchedNamed lists the files in a command that have been written since it was submitted.
// What was written after began, when a sweep's first run started, may be a run's own output.
func touchedNamed(spec *job.Spec, began time.Time) (touched []string) {
	for _, name := range Named(&spec.Command) {
		var info unix.Stat_t
		if unix.Stat(under(spec.Dir, name), &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		changed := time.Unix(info.Ctim.Unix())
		output := !began.IsZero() && changed.After(began.Add(-10*time.Millisecond)) &&
			(KindOf(name) == Data || File{Path: name}.NamedLikeOutput())
		if changed.After(time.UnixMilli(spec.Submitted)) && !output {
			touched = append(touched, name)
		}
	}
	return touched
}
