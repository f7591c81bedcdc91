package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// Personal is one user's settings.
type Personal struct {
	Path         string // the file that was found; "" if none
	Slurm        bool
	SlurmArgs    []string
	Snapshot     bool
	Notify       Notify
	HookPatterns []string // more commands that the agent hook takes for GPU work
	Hosts        []string // what --hosts shows when it has no list
}

// Notify says how --notify reaches the user.
type Notify struct {
	Command []string
	Webhook string // a secret: it must appear in no message
}

// Home is $XDG_CONFIG_HOME or ~/.config, or "" if neither is a full path:
// settings never come from the current directory.
func Home() string {
	for _, dir := range []string{os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config")} {
		if filepath.IsAbs(dir) {
			return dir
		}
	}
	return ""
}

// LoadPersonal reads gpurun/config.toml under Home. With no such file, or no
// usable home, it gives the defaults.
func LoadPersonal() (Personal, error) {
	base := Home()
	if base == "" {
		return Personal{}, nil
	}
	path := filepath.Join(base, "gpurun", "config.toml")
	text, _, err := readFile(path, false)
	if absent(path, err) {
		return Personal{}, nil
	}
	personal := Personal{Path: path}
	if err != nil {
		return personal, unreadable(path, err)
	}
	err = personal.decode(text)
	return personal, err
}

// decode quotes no value in its errors, since any might be a misplaced webhook.
func (p *Personal) decode(text string) error {
	return keys{
		"slurm":          truthInto(&p.Slurm),
		"snapshot":       truthInto(&p.Snapshot),
		"slurm_args":     wordsInto(&p.SlurmArgs, `["--partition", "gpu"]`),
		"hosts":          wordsInto(&p.Hosts, `["gpu1", "gpu2"]`),
		"notify.command": wordsInto(&p.Notify.Command, `["mail", "-s", "gpurun", "me"]`),
		"notify.webhook": p.setWebhook,
		"hook.patterns":  wordsInto(&p.HookPatterns, `["distill*.py"]`),
	}.decode(p.Path, text)
}

func truthInto(p *bool) func(raw any) error {
	return func(raw any) error {
		var ok bool
		*p, ok = raw.(bool)
		if !ok {
			return errors.New("it must be true or false, without quotes")
		}
		return nil
	}
}

func (p *Personal) setWebhook(raw any) error {
	url, ok := raw.(string)
	url = strings.TrimSpace(url)
	scheme, address, _ := strings.Cut(strings.ToLower(url), "://")
	if !ok || url != "" && (scheme != "https" && scheme != "http" || address == "") {
		return errors.New("it must be a URL in quotes that starts with https:// or http://")
	}
	p.Notify.Webhook = url
	return nil
}
