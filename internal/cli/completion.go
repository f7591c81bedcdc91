package cli

import (
	"embed"
	"fmt"
	"os"
	"slices"
	"strings"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/queue"
	"gpurun/internal/text/display"
)

// Each script walks the words as split does. The table of flags, with its
// fields parted by colons, takes the place of the line that holds FLAGS.
//
//go:embed completions
var completionScripts embed.FS

// What the scripts ask --completion for, to list live jobs.
const (
	anyJobs = "jobs"
	ownJobs = "own-jobs"
)

func (c *call) completion(words []string) error {
	if words[0] == anyJobs || words[0] == ownJobs {
		return c.print(liveJobs(words[0] == ownJobs && os.Geteuid() != 0))
	}
	var shell string
	if err := setChoice(&shell, words[0], "bash", "zsh", "fish"); err != nil {
		return fmt.Errorf("--completion: %w", err)
	}
	script, err := completionScripts.ReadFile("completions/gpurun." + shell)
	if err != nil {
		return err
	}
	var rows []string
	for f := range c.flags.each {
		row := strings.Join([]string{
			"--" + f.long, strings.TrimSuffix("-"+f.short, "-"), f.appetite(), f.candidates(), f.usage,
		}, ":")
		rows = append(rows, "'"+strings.ReplaceAll(row, "'", `'\''`)+"'")
	}
	between := "\n\t"
	if shell == "fish" {
		between = " \\\n\t"
	}
	return c.print(strings.Replace(string(script), "FLAGS", strings.Join(rows, between), 1))
}

// appetite says what a flag does with the words after it.
func (f *flag) appetite() string {
	switch {
	case f.takesValue():
		return "value"
	case f.takesWords():
		return "words"
	}
	return "none"
}

// candidates lists a flag's values, or names with @ a kind that the script looks up.
func (f *flag) candidates() string {
	switch value := strings.Trim(f.value, "[]"); value {
	case "JOB", "JOBS":
		if slices.Contains([]string{"cancel", "amend", "logs", "rerun", "pause", "resume"}, f.long) {
			return "@" + ownJobs
		}
		return "@" + anyJobs
	case "FILE":
		return "@files"
	case "USER":
		return "@users"
	case "SHELL":
		return "bash zsh fish"
	case "MODE":
		return "auto always never"
	case "SIGNAL":
		return "TERM INT HUP QUIT USR1 USR2"
	default:
		// In N|auto, only what is in lower case stands for itself.
		return strings.Join(slices.DeleteFunc(strings.Split(value, "|"), func(word string) bool {
			return word != strings.ToLower(word)
		}), " ")
	}
}

// liveJobs gives an id and a description a line. It takes no lock, asks no
// driver, makes no directory and, since a Tab has called it, never complains.
func liveJobs(onlyOwn bool) string {
	paths := queue.Locate()
	if _, err := os.Stat(paths.Live); err != nil {
		return ""
	}
	q, err := queue.Open(paths, func(string) {})
	if err != nil {
		return ""
	}
	s, err := q.Peek()
	if err != nil {
		return ""
	}
	var lines strings.Builder
	for _, j := range s.Jobs {
		if onlyOwn && j.UID != os.Geteuid() || !j.Key.Valid() || j.Phase != state.Reserved && !q.Alive(j.Key) {
			continue
		}
		info := j.Describe()
		what := strings.TrimSpace(display.Text(info.Name) + " " + display.Command(info.Command))
		fmt.Fprintf(&lines, "%s\t%s: %s\n", j.Key, display.User(j.UID), display.Cut(what, 60))
	}
	return lines.String()
}
