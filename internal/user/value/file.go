package value

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf16"
)

// FileText gives the text of a file that a person saved: UTF-16 is decoded, a
// byte-order mark is dropped, and every line ends in "\n". Bytes that are not
// UTF-8 are kept, so that the caller can name their line.
func FileText(data []byte) (string, error) {
	text := string(data)
	if order := utf16Order(data); order != nil {
		if len(data)%2 != 0 {
			return "", errors.New("its UTF-16 text ends in the middle of a character; save it again as UTF-8")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	if strings.Contains(text, "\x00") {
		return "", errors.New("it is not plain text; save it as UTF-8 text")
	}
	text = strings.TrimLeft(text, "\ufeff")
	text = strings.TrimSuffix(text, "\x1a") // DOS marks the end of a file so
	text = strings.ReplaceAll(text, "\r\r\n", "\n")
	text = strings.ReplaceAll(text, "\r\n", "\n")
	return strings.ReplaceAll(text, "\r", "\n"), nil
}

// utf16Order is nil unless data has a UTF-16 mark, or starts with two Latin
// characters of two bytes each.
func utf16Order(data []byte) binary.ByteOrder {
	unmarked := func(zero int) bool {
		return len(data) >= 4 && data[zero] == 0 && data[zero+2] == 0 && data[1-zero] != 0 && data[3-zero] != 0
	}
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), unmarked(1):
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), unmarked(0):
		return binary.BigEndian
	}
	return nil
}
