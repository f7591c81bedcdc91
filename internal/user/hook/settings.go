package hook

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"gpurun/internal/sys/atomicfile"
	"gpurun/internal/text/display"
	"gpurun/internal/user/private"
)

const hookFlag = " --hook"

// SettingsPath is the file of the user's own settings for the agent.
func SettingsPath() (string, error) {
	dir := os.Getenv("CLAUDE_CONFIG_DIR")
	if dir == "" {
		dir = filepath.Join(os.Getenv("HOME"), ".claude")
	}
	if !filepath.IsAbs(dir) {
		return "", errors.New("cannot find the agent's settings; set HOME, or CLAUDE_CONFIG_DIR to a full path")
	}
	return filepath.Join(dir, "settings.json"), nil
}

// Install has the agent run this program as its hook, in the place of any other gpurun.
func Install(path, program string) (changed bool, err error) {
	command := display.Quote(program) + hookFlag
	return change(path, func(d document) (document, error) {
		if way, found := d.findHook(func(other string) bool { return other == command }); found {
			// An earlier release wrote "Bash". Any other matcher is ours, or the user's choice.
			if matcher, _ := d.member(way[3], "matcher"); d.source(matcher) != `"Bash"` {
				return d, nil
			}
		}
		return d.withoutHooks(command).withHook(command)
	})
}

// Remove takes out every hook that runs this program or another gpurun.
func Remove(path, program string) (changed bool, err error) {
	return change(path, func(d document) (document, error) { return d.withoutHooks(display.Quote(program) + hookFlag), nil })
}

func (d document) withHook(command string) (document, error) {
	quoted, _ := json.Marshal(command) // a string always encodes
	entry := `{"matcher":"` + tools + `","hooks":[{"type":"command","command":` + string(quoted) + `,"timeout":5}]}`
	hooks, found := d.member(d.root(), "hooks")
	if !found {
		return d.add(d.root(), "hooks", `{"`+event+`":[`+entry+`]}`), nil
	}
	if d[hooks.start] != '{' {
		return d, errors.New(`its "hooks" is not an object`)
	}
	entries, found := d.member(hooks, event)
	if !found {
		return d.add(hooks, event, "["+entry+"]"), nil
	}
	if d[entries.start] != '[' {
		return d, errors.New(`its "` + event + `" is not a list`)
	}
	return d.add(entries, "", entry), nil
}

// findHook gives the way from the root down to a hook whose command is wanted.
func (d document) findHook(wanted func(command string) bool) (way []node, found bool) {
	hooks, _ := d.member(d.root(), "hooks")
	entries, _ := d.member(hooks, event)
	for _, entry := range d.children(entries) {
		list, _ := d.member(entry, "hooks")
		for _, item := range d.children(list) {
			var hook struct{ Command string }
			if json.Unmarshal([]byte(d.source(item)), &hook) == nil && wanted(hook.Command) {
				return []node{d.root(), hooks, entries, entry, list, item}, true
			}
		}
	}
	return nil, false
}

// withoutHooks also takes out each list and object that held nothing else.
func (d document) withoutHooks(ours string) document {
	for {
		way, found := d.findHook(func(command string) bool { return command == ours || runsGpurun(command) })
		if !found {
			return d
		}
		if len(d.children(way[4])) == 1 {
			way = way[:4] // a matcher is nothing without its hooks
			for len(way) > 2 && len(d.children(way[len(way)-2])) == 1 {
				way = way[:len(way)-1]
			}
		}
		d = d.remove(way[len(way)-2], way[len(way)-1])
	}
}

// runsGpurun leaves alone a user's own pipeline that only ends in gpurun --hook.
func runsGpurun(command string) bool {
	program, isHook := strings.CutSuffix(command, hookFlag)
	bare := strings.Trim(program, `'"`)
	oneWord := !strings.ContainsAny(program, " \t") || program == display.Quote(bare)
	return isHook && oneWord && filepath.Base(bare) == "gpurun"
}

func change(path string, edit func(document) (document, error)) (changed bool, err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // a link into a repository of dotfiles stays a link
	} else if _, err := os.Readlink(path); err == nil {
		return false, fmt.Errorf("%s is a link to nothing; mend or remove it", path)
	}
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, fmt.Errorf("cannot read the agent's settings: %w", err)
	}
	old := document(data)
	if strings.Trim(string(old), blanks) == "" {
		old = "{}\n"
	}
	edited, err := old, errors.New("it is not a valid JSON object")
	if json.Valid([]byte(old)) && old[old.root().start] == '{' {
		edited, err = edit(old)
	}
	if err != nil {
		return false, fmt.Errorf("%s is left as it was: %w; mend it and try again", path, err)
	}
	if edited == old {
		return false, nil
	}
	if err := replace(path, string(edited)); err != nil {
		return false, fmt.Errorf("cannot write the agent's settings: %w", err)
	}
	return true, nil
}

// replace leaves the old file or the new, with the old one's mode.
func replace(path, content string) error {
	if err := private.CheckOwner(path); err != nil {
		return err
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(content), mode, true)
}
