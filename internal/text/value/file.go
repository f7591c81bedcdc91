package value

import (
	"bytes"
	"errors"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// FileText gives the text of a file that a person saved, with every line ending
// in "\n". It is UTF-8 unless a byte-order mark says UTF-16. Bytes that are not
// UTF-8 are kept, so that the caller can name their line.
func FileText(data []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	switch replacement := []byte("\ufffd"); {
	case err != nil || bytes.Count(text, replacement) > bytes.Count(data, replacement):
		return "", errors.New("its UTF-16 text breaks off in the middle of a character; save it again as UTF-8")
	case bytes.IndexByte(text, 0) >= 0:
		return "", errors.New("it is not plain text: it has NUL bytes, as UTF-32 and UTF-16 with no byte-order mark " +
			"do; save it as UTF-8")
	}
	lines := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(text))
	return strings.TrimSuffix(lines, "\x1a"), nil // DOS marks the end of a file so
}
