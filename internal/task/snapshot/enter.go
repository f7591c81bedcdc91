package snapshot

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/text/display"
)

const (
	holdVariable  = "_GPURUN_SNAPSHOT"
	addedVariable = "_GPURUN_SNAPSHOT_SET" // names the variables that were not set before
)

// Enter brings a snapshot's links up to date, and gives the job's command as it runs there.
// With follows, it comes after other jobs, and sees whatever they may have made.
func Enter(c job.Command, follows bool) (inside job.Command, warnings []string, err error) {
	s, err := Hold(c.Copy).open()
	if err != nil {
		return c, nil, fmt.Errorf("its snapshot cannot be read (%s); take a new one with --rerun",
			display.Text(err.Error()))
	}
	defer s.close()
	var renewed []string
	err = s.linkAll(follows)
	if err == nil && follows {
		renewed, err = s.loosen()
	}
	if err != nil {
		return c, nil, fmt.Errorf("its snapshot cannot be linked to its data: %s", display.Text(err.Error()))
	}
	s.save()
	dir, err := filepath.EvalSymlinks(c.Dir)
	if err != nil {
		dir = c.Dir // another branch may lack it
	}
	m := &mapper{session: s}
	if len(renewed) > 0 {
		m.warnings = append(m.warnings, display.Files(renewed)+" changed after the snapshot was taken, and may be an "+
			"earlier job's output, so this job sees what is there now; to keep a file as it was, git add it")
	}
	m.home, _ = c.Env.Lookup("HOME")
	c.Dir = s.root() + dir
	if !stampOf(c.Dir).exists() {
		return c, nil, fmt.Errorf("its snapshot has no %s; take a new one with --rerun", display.Text(dir))
	}
	c.Args = slices.Clone(c.Args)
	for i, arg := range c.Args {
		isScript := i > 0 && strings.HasPrefix(c.Args[i-1], "-") && strings.HasSuffix(c.Args[i-1], "c")
		c.Args[i] = m.text(arg, isScript)
	}
	c.Env = m.environment(c.Env, c.Dir)
	return c, m.warnings, nil
}

// A mapper makes paths into the project lead into the copy.
type mapper struct {
	*session
	home     string
	warnings []string
}

// inCopy is a file's path in the copy, or "" if that would only lead back to the real one.
func (m *mapper) inCopy(file string) string {
	for _, start := range []string{"~/", "$HOME/", "${HOME}/"} {
		if rest, found := strings.CutPrefix(file, start); found {
			file = m.home + "/" + rest
		}
	}
	if !filepath.IsAbs(file) {
		return ""
	}
	actual := physical(file)
	if resolved, err := filepath.EvalSymlinks(file); err == nil && m.Dirs[resolved] != nil {
		actual = resolved
	}
	own := stampOf(m.root() + actual)
	switch {
	case m.Dirs[actual] != nil && !within(m.Top, actual):
	case m.Dirs[actual] != nil, m.Dirs[filepath.Dir(actual)] != nil && own.exists() && m.linkedTo(actual) == "":
		if strings.HasSuffix(file, "/") {
			actual += "/"
		}
		return m.root() + actual
	}
	return ""
}

const separators = " \t\n=:,;&|()<>'\"[]"

// text maps each path in an argument. In a script, only a plain path can be put in its place.
func (m *mapper) text(text string, isScript bool) string {
	var out strings.Builder
	for begins := true; text != ""; {
		length, mapped := 1, ""
		if begins {
			length, mapped = m.path(text, isScript)
		}
		plain := !isScript || display.Quote(mapped) == mapped
		if mapped != "" && !plain {
			m.warnings = append(m.warnings, fmt.Sprintf("%s cannot be mapped into the snapshot, "+
				"so what is there now runs; give it as a relative path", display.Text(text[:length])))
		}
		if mapped == "" || !plain {
			mapped = text[:length]
		}
		out.WriteString(mapped)
		begins, text = strings.Contains(separators, text[length-1:length]), text[length:]
	}
	return out.String()
}

// path maps the longest path that a text begins with. It gives at least one byte as its length.
func (m *mapper) path(text string, isScript bool) (length int, mapped string) {
	const setting = "PYTHONPATH="
	if strings.HasPrefix(text, setting) { // which would leave the shim out
		return len(setting), setting + m.file(pythonName) + ":"
	}
	if text[0] != '/' && (!isScript || text[0] != '~' && text[0] != '$') {
		return 1, ""
	}
	length = 1
	const mostSeparators = 4 // within a path
	for end, tries := 1, 0; end <= min(len(text), unix.PathMax) && tries <= mostSeparators; end++ {
		if end == len(text) || strings.Contains(separators, text[end:end+1]) {
			tries++
			if own := m.inCopy(text[:end]); own != "" {
				length, mapped = end, own
			}
		}
	}
	return length, mapped
}

func (m *mapper) environment(env job.Env, dir string) job.Env {
	for _, name := range []string{"PATH", "PYTHONPATH"} {
		if list, set := env.Lookup(name); set {
			env = env.With(name + "=" + m.text(list, false))
		}
	}
	path, _ := env.Lookup("PYTHONPATH")
	env = env.With("PYTHONPATH="+strings.TrimSuffix(m.file(pythonName)+":"+path, ":"),
		"PWD="+dir, holdVariable+"="+string(m.Hold))
	// Above the copy there may be a repository, whose commit is not the one that runs.
	settings := []string{"GIT_CEILING_DIRECTORIES=" + m.root(), m.uvSetting(env, dir)}
	var added []string
	for _, setting := range settings {
		name, _, _ := strings.Cut(setting, "=")
		if _, set := env.Lookup(name); !set {
			env, added = env.With(setting), append(added, name)
		}
	}
	return env.With(addedVariable + "=" + strings.Join(added, " "))
}

// uvSetting keeps uv run from pointing the project's environment at the copy, and from making one there.
func (m *mapper) uvSetting(env job.Env, dir string) string {
	_, shared := env.Lookup("UV_PROJECT_ENVIRONMENT")
	for ; !shared && within(m.root()+m.Top, dir); dir = filepath.Dir(dir) {
		_, err := os.Stat(dir + "/.venv")
		shared = err == nil
	}
	if shared {
		return "UV_NO_SYNC=1"
	}
	return "UV_PROJECT_ENVIRONMENT=" + m.file("venv")
}

// Leave undoes Enter, for a job that is submitted by a task in a snapshot.
// It gives that task's hold, if the job's directory is in the snapshot too.
func Leave(spec *job.Spec) Hold {
	text, _ := spec.Env.Lookup(holdVariable)
	if text == "" {
		return ""
	}
	hold := Hold(text)
	inside := within(hold.root(), spec.Dir)
	undo := strings.NewReplacer(hold.root()+"/", "/", hold.file(pythonName)+":", "", hold.file(pythonName), "").Replace
	added, _ := spec.Env.Lookup(addedVariable)
	spec.Env = spec.Env.Without(append(strings.Fields(added), holdVariable, addedVariable)...)
	spec.Args = slices.Clone(spec.Args)
	for _, words := range [][]string{spec.Env, spec.Args} {
		for i, word := range words {
			words[i] = undo(word)
		}
	}
	spec.Dir, spec.Log = undo(spec.Dir), undo(spec.Log)
	if !inside {
		return ""
	}
	return hold
}
