package display

import (
	"io"
	"iter"
	"strings"
)

// pageRows is how many rows of a long table are held at a time.
const pageRows = 2000

// WriteTable writes a row for each item, and under it whatever lines below gives. It takes any
// number of items, since it goes through them twice: for the widths, and then a page at a time.
// An error in writing is left for out to keep, as a bufio.Writer does.
func WriteTable[T any](out io.Writer, t *Table, items iter.Seq[T], cells func(T) []Cell, below func(T) string) {
	count := 0
	for item := range items {
		count++
		if count > pageRows { // the first page is measured as it is added
			t.measure(cells(item))
		}
	}
	var under []string
	titled := false
	writePage := func() {
		var page strings.Builder
		for i, line := range t.lines() {
			if i > 0 {
				page.WriteString(line + under[i-1])
			} else if !titled {
				page.WriteString(line)
			}
		}
		_, _ = io.WriteString(out, page.String())
		t.rows, under, titled = nil, nil, true
	}
	for item := range items {
		t.AddCells(cells(item)...)
		under = append(under, below(item))
		if len(t.rows) == pageRows {
			writePage()
		}
	}
	writePage()
	_, _ = io.WriteString(out, t.LeftOut())
}
