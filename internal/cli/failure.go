package cli

import (
	"errors"
	"os"
	"slices"
	"strings"

	"gpurun/status"
)

// documentFailure sees to it that a program which has asked for JSON gets a document, even if the
// action has come to nothing. err is what has ended it. People still have the words on standard error.
func (c *call) documentFailure(err error) {
	if err == nil && c.spec.Reserve && c.result.Code != 0 {
		err = errors.New("no reservation was made; standard error says why")
	}
	if err == nil || c.documented || !c.json && !c.flags.asksForJSON(os.Args[1:]) {
		return
	}
	c.json, c.errors = true, append(c.errors, err.Error())
	document := map[string]any{"version": status.Version, "messages": append([]string{}, c.messages...)}
	_ = c.printJSON(document) // the exit code tells all the same
}

// asksForJSON is for a command line that was refused before --json had been read.
// A --json that belongs to the command does not count.
func (t table) asksForJSON(args []string) bool {
	known := slices.DeleteFunc(slices.Clone(args), func(arg string) bool {
		typed, _, _ := strings.Cut(arg, "=")
		return strings.HasPrefix(arg, "--") && arg != "--" && t.find(flagName(typed)) == nil
	})
	// The longest start that can be read.
	for end := len(known); end > 0; end-- {
		if l, err := t.split(known[:end]); err == nil {
			return l.named["json"] != nil
		}
	}
	return false
}
