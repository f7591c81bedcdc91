package display

import (
	"slices"
	"strings"
)

// Style is how text looks on a terminal that shows colour.
type Style string

// The styles keep to the basic colours, which follow the user's theme.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Dim    Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
	Cyan   Style = "36"
)

// Paint gives text in this style if color is set, and unchanged otherwise.
func (s Style) Paint(text string, color bool) string {
	if !color || s == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

// Column describes one column of a Table.
type Column struct {
	Title    string
	Right    bool // aligned to the right
	Min      int  // if not 0, it may be cut down to this many cells
	Optional bool // left out, rightmost first, if cutting is not enough
	// Keep is for what tells the rows apart. It stays this wide until the optional
	// columns are gone and the others are at their Min.
	Keep int
}

// Cell is text with a style.
type Cell struct {
	Text  string
	Style Style
}

// Table lays out rows in aligned columns. Every cell goes through Text.
type Table struct {
	Columns []Column
	Width   int // no line is wider; 0 is no limit
	Color   bool
	rows    [][]Cell
	widest  []int // by column, of all the cells that it has been shown
	leftOut []string
}

const gap = 2

// Add appends a row of plain cells.
func (t *Table) Add(texts ...string) {
	cells := make([]Cell, len(texts))
	for i, text := range texts {
		cells[i].Text = text
	}
	t.AddCells(cells...)
}

// AddCells appends a row. Cells that are left out at the end are empty.
func (t *Table) AddCells(cells ...Cell) { t.rows = append(t.rows, t.measure(cells)) }

// measure makes room for a row, and returns it as it is shown.
func (t *Table) measure(cells []Cell) []Cell {
	row := make([]Cell, len(t.Columns))
	for i := range copy(row, cells) {
		row[i].Text = Text(row[i].Text)
		if i == len(t.widest) {
			t.widest = append(t.widest, 0)
		}
		t.widest[i] = max(t.widest[i], Width(row[i].Text))
	}
	return row
}

// String gives the titles and the rows, each with its newline, or "" if there are no rows.
func (t *Table) String() string { return strings.Join(t.lines(), "") }

func (t *Table) lines() (lines []string) {
	if len(t.rows) == 0 {
		return nil
	}
	titles := make([]Cell, len(t.Columns))
	for i, column := range t.Columns {
		titles[i] = Cell{column.Title, Bold}
	}
	t.measure(titles)
	widths := slices.Clone(t.widest)
	if t.Width > 0 {
		t.fit(widths)
	}
	t.leftOut = nil
	for i, column := range t.Columns {
		if widths[i] == 0 && column.Title != "" {
			t.leftOut = append(t.leftOut, column.Title)
		} else if column.Keep > 0 {
			keepApart(t.rows, i, widths[i])
		}
	}
	for _, row := range slices.Concat([][]Cell{titles}, t.rows) {
		var line strings.Builder
		t.writeRow(&line, row, widths)
		lines = append(lines, line.String())
	}
	return lines
}

// LeftOut is a line that names the columns for which String had no room, or "".
func (t *Table) LeftOut() string {
	if len(t.leftOut) == 0 {
		return ""
	}
	return Dim.Paint(Cut(Text("No room for "+strings.Join(t.leftOut, ", ")+"; | less -S shows all."), t.Width),
		t.Color) + "\n"
}

// fit narrows widths to the table's. A column that is left out gets 0.
func (t *Table) fit(widths []int) {
	kept, least := slices.Clone(widths), slices.Clone(widths)
	for i, column := range t.Columns {
		if column.Min > 0 {
			kept[i], least[i] = min(widths[i], max(column.Min, column.Keep)), min(widths[i], column.Min)
		}
	}
	for i, column := range slices.Backward(t.Columns) {
		if column.Optional && lineWidth(kept) > t.Width {
			kept[i], least[i], widths[i] = 0, 0, 0
		}
	}
	for _, floor := range [][]int{kept, least} {
		for lineWidth(widths) > t.Width {
			widest := -1
			for i, width := range widths {
				if width > floor[i] && (widest < 0 || width >= widths[widest]) {
					widest = i
				}
			}
			if widest < 0 {
				break
			}
			widths[widest]--
		}
	}
	for i := range slices.Backward(widths) {
		widths[i] = max(widths[i]-max(lineWidth(widths)-t.Width, 0), 0)
	}
}

// keepApart takes the middle out of cells that differ only where they would be cut.
func keepApart(rows [][]Cell, column, width int) {
	alike := map[string][]*Cell{}
	for _, row := range rows {
		if cell := &row[column]; Width(cell.Text) > width {
			short := Cut(cell.Text, width)
			alike[short] = append(alike[short], cell)
		}
	}
	for _, cells := range alike {
		shared := cells[0].Text
		for _, cell := range cells {
			for !strings.HasPrefix(cell.Text, shared) {
				shared = shared[:len(shared)-1]
			}
		}
		if !slices.ContainsFunc(cells, func(cell *Cell) bool { return cell.Text != shared }) {
			continue
		}
		// From the word that differs, or from as many before it as there is room for.
		head, longest := Cut(cells[0].Text, max(width/4, 1)), 0
		for _, cell := range cells {
			longest = max(longest, Width(cell.Text))
		}
		from := 0
		for i, r := range shared {
			if strings.ContainsRune(" /=_-", r) && Width(head)+longest-Width(shared[:from]) > width {
				from = i + 1
			}
		}
		for _, cell := range cells {
			if from > len(head) {
				cell.Text = head + cell.Text[from:]
			}
		}
	}
}

func lineWidth(widths []int) int {
	total := -gap
	for _, width := range widths {
		if width > 0 {
			total += gap + width
		}
	}
	return total
}

func (t *Table) writeRow(out *strings.Builder, row []Cell, widths []int) {
	spaces := 0 // written only before more text, so that no line ends in them
	for i, cell := range row {
		if widths[i] == 0 {
			continue
		}
		text := Cut(cell.Text, widths[i])
		padding := widths[i] - Width(text)
		if t.Columns[i].Right {
			spaces, padding = spaces+padding, 0
		}
		if text != "" {
			out.WriteString(strings.Repeat(" ", spaces))
			out.WriteString(cell.Style.Paint(text, t.Color))
			spaces = 0
		}
		spaces += padding + gap
	}
	out.WriteByte('\n')
}
