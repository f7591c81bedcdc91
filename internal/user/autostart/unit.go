package autostart

import (
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"
)

const header = `# Written by "gpurun --autostart on". "gpurun --autostart off" removes it.
`

// A shutdown must send every keeper its SIGTERM. With the last release's setting it sent only SIGKILL.
const (
	killing = `# The restored jobs' keepers live in this unit. They must outlast the command above,
# and one of them running out of memory. A stop of the unit has them stop their jobs.
RemainAfterExit=yes
KillMode=control-group
`
	releasedKilling = `# The restored jobs live in this unit. They must outlast the command above, a
# stop of the unit, and one of them running out of memory.
RemainAfterExit=yes
KillMode=process
`
)

const unitFormat = header + `[Unit]
Description=Restore gpurun's detached jobs

[Service]
Type=oneshot
%sExecStart=%s
` + killing + `OOMPolicy=continue
TasksMax=infinity

[Install]
WantedBy=default.target
`

func unitName(poolDir string) string {
	if poolDir == "" {
		return "gpurun-restore.service"
	}
	hash := fnv.New64a()
	hash.Write([]byte(poolDir))
	return fmt.Sprintf("gpurun-restore-%016x.service", hash.Sum64())
}

// environment is what leads to the same pool and the same job files. A service
// inherits nothing from the user's shell.
func environment(poolDir string) []string {
	var variables []string
	if poolDir != "" {
		variables = append(variables, "GPURUN_DIR="+poolDir)
	}
	for _, name := range []string{"XDG_STATE_HOME", "XDG_CONFIG_HOME"} {
		if value := os.Getenv(name); filepath.IsAbs(value) {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}

func unitText(executable string, variables []string) (string, error) {
	for _, text := range append([]string{executable}, variables...) {
		if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
			return "", fmt.Errorf("a systemd unit cannot hold %q; use a path of printable UTF-8", text)
		}
	}
	var settings strings.Builder
	for _, variable := range variables {
		settings.WriteString("Environment=" + quote(variable) + "\n")
	}
	return fmt.Sprintf(unitFormat, settings.String(), commandLine(executable)), nil
}

func commandLine(executable string) string {
	if !strings.ContainsAny(executable, `"'\$`) {
		return quote(executable) + " --restore"
	}
	// systemd refuses quotes and backslashes in a program's name, however they are
	// escaped, but takes them in an argument. There "$$" stands for "$".
	return `/bin/sh -c 'exec "$$0" --restore' ` + quote(strings.ReplaceAll(executable, "$", "$$"))
}

func quote(word string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `%`, `%%`).Replace(word) + `"`
}
