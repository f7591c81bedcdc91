package display

import (
	"io"
	"iter"
	"strings"
)

// pageRows is how many rows of a long table are laid out at a time.
const pageRows = 2000

// These part the fields of packed rows. Text lets no control character through.
const (
	endOfField = "\x1f"
	endOfRow   = "\x1e"
)

// WriteTable writes a row for each item, and under it whatever lines below gives, which must have been through Text.
// The widths are known only after the last item. Until then it holds the rows packed, at little more than
// the size of their text. An error in writing is left for out to keep, as a bufio.Writer does.
func WriteTable[T any](out io.Writer, t *Table, items iter.Seq[T], cells func(T) []Cell, below func(T) string) {
	var pages []string
	var page []byte
	count := 0
	for item := range items {
		page = pack(page, t.measure(cells(item)), below(item))
		count++
		if count%pageRows == 0 {
			pages, page = append(pages, string(page)), page[:0]
		}
	}
	for i, packed := range append(pages, string(page)) {
		t.writePage(out, packed, i == 0)
	}
	_, _ = io.WriteString(out, t.LeftOut())
}

func pack(page []byte, row []Cell, below string) []byte {
	for _, cell := range row {
		page = append(append(page, cell.Style...), endOfField...)
		page = append(append(page, cell.Text...), endOfField...)
	}
	return append(append(page, below...), endOfRow...)
}

func unpack(packed string, columns int) (row []Cell, below string) {
	row = make([]Cell, columns)
	for i := range row {
		var style string
		style, packed, _ = strings.Cut(packed, endOfField)
		row[i].Text, packed, _ = strings.Cut(packed, endOfField)
		row[i].Style = Style(style)
	}
	return row, packed
}

func (t *Table) writePage(out io.Writer, packed string, titled bool) {
	var under []string
	for packed != "" {
		var one string
		one, packed, _ = strings.Cut(packed, endOfRow)
		row, below := unpack(one, len(t.Columns))
		t.rows, under = append(t.rows, row), append(under, below)
	}
	var page strings.Builder
	for i, line := range t.lines() {
		if i > 0 || titled {
			page.WriteString(line)
		}
		if i > 0 {
			page.WriteString(under[i-1])
		}
	}
	_, _ = io.WriteString(out, page.String())
	t.rows = nil
}
