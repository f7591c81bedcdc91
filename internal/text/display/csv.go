package display

import (
	"regexp"
	"strings"
	"sync"
)

var number = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
})

// Field makes text safe for encoding/csv to write: it is one line with no control
// characters, and has a ' before it if a spreadsheet would take it for a formula.
func Field(text string) string {
	text = Text(text)
	start := strings.TrimSpace(text)
	if start != "" && strings.IndexByte("=+-@", start[0]) >= 0 && !number().MatchString(text) {
		return "'" + text
	}
	return text
}
