package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"gpurun/internal/text/display"
)

// keys maps each dotted key of a file to the function that stores its value.
type keys map[string]func(raw any) error

// tableMistakes are those within a table that has keys of its own, by dotted key.
type tableMistakes map[string]error

func (tableMistakes) Error() string { return "a table has mistakes" }

// decode stores every good value in text, and returns the first mistake.
func (known keys) decode(path, text string) error {
	var document map[string]any
	if err := toml.Unmarshal([]byte(text), &document); err != nil {
		return syntaxError(path, err)
	}
	mistakes := map[string]error{}
	known.store("", document, mistakes)
	if len(mistakes) == 0 {
		return nil
	}
	lines := keyLines(text)
	first := slices.MinFunc(slices.Collect(maps.Keys(mistakes)), func(a, b string) int {
		return cmp.Or(cmp.Compare(lineOf(lines, a), lineOf(lines, b)), cmp.Compare(a, b))
	})
	return fmt.Errorf("%s, line %d: %w", path, lineOf(lines, first), mistakes[first])
}

func (known keys) store(prefix string, table map[string]any, mistakes map[string]error) {
	for name, raw := range table {
		key := prefix + name
		inner, isTable := raw.(map[string]any)
		members := known.under(key)
		switch set := known[key]; {
		case set != nil:
			err := set(raw)
			if within, ok := errors.AsType[tableMistakes](err); ok {
				maps.Copy(mistakes, within)
			} else if err != nil {
				mistakes[key] = fmt.Errorf("%s: %w", key, err)
			}
		case len(members) > 0 && isTable:
			known.store(key+".", inner, mistakes)
		case len(members) > 0:
			mistakes[key] = fmt.Errorf("%s is a table; write [%[1]s] on a line of its own, and under it %s", key,
				strings.Join(members, " or "))
		default:
			mistakes[key] = known.unknown(key)
		}
	}
}

// under lists the keys of a table.
func (known keys) under(table string) []string {
	var members []string
	for key := range known {
		if member, found := strings.CutPrefix(key, table+"."); found {
			members = append(members, member)
		}
	}
	slices.Sort(members)
	return members
}

func syntaxError(path string, err error) error {
	if located, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := located.Position()
		path = fmt.Sprintf("%s, line %d", path, line)
	}
	cause := " (" + display.Cut(display.Text(strings.TrimPrefix(err.Error(), "toml: ")), 100) + ")"
	if strings.Contains(cause, "/") { // it may quote a webhook's URL
		cause = ""
	}
	return fmt.Errorf(`%s: not valid TOML%s; write each key once, with text in straight quotes: key = "text"`, path, cause)
}

// keyLines finds the line on which each key and table first appears. The
// decoder does not keep them.
func keyLines(text string) map[string]int {
	lines := map[string]int{}
	var parser unstable.Parser
	parser.Reset([]byte(text))
	table, line, counted := "", 1, 0
	for parser.NextExpression() {
		expression := parser.Expression()
		header := expression.Kind != unstable.KeyValue
		prefix := table
		if header {
			prefix = ""
		}
		// No known key is this long, and a mistake is reported at its first unknown part.
		for parts := expression.Key(); parts.Next() && len(prefix) < 100; {
			offset := int(parts.Node().Raw.Offset)
			line, counted = line+strings.Count(text[counted:offset], "\n"), offset
			key := prefix + string(parts.Node().Data)
			lines[key] = cmp.Or(lines[key], line)
			prefix = key + "."
		}
		if header {
			table = prefix
		}
	}
	return lines
}

// lineOf gives a key inside an inline table the line of that table.
func lineOf(lines map[string]int, key string) int {
	for lines[key] == 0 && strings.Contains(key, ".") {
		key = key[:strings.LastIndex(key, ".")]
	}
	return cmp.Or(lines[key], 1)
}
