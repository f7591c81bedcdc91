package display

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestText(t *testing.T) {
	equal(t, Text("é 训练 a\\b"), "é 训练 a\\b")
	equal(t, Text("a\n\x1b[2J\u009b\u202e\xff\x7f\u2028"), `a\n\x1b[2J\u009b\u202e\xff\x7f\u2028`)
}

func TestCommand(t *testing.T) {
	equal(t, Command([]string{"a=b", "lr=1", "a b", "", "it's", "$x'", "a\n'"}), `'a=b' lr=1 'a b' '' "it's" '$x'\''' $'a\n\''`)
}

func TestQuoteSurvivesTheShell(t *testing.T) {
	for _, word := range []string{"", "a b", "'", `"$HOME"`, "a\nb", "*", "~", "#", "\\", "\xff", "a=b", "{a,b}"} {
		out, err := exec.Command("sh", "-c", "printf '[%s]' "+Quote(word)).Output()
		if err != nil {
			t.Fatal(err)
		}
		equal(t, string(out), "["+word+"]")
	}
}

func TestUnits(t *testing.T) {
	for text, want := range map[string]string{
		"-1s": "0s", "350ms": "0.3s", "9.9s": "9s", "90s": "1m30s", "14m59s": "14m", "2h": "2h", "5h12m": "5h12m",
		"31h5m": "1d07h",
	} {
		d, _ := time.ParseDuration(text)
		equal(t, Duration(d), want)
	}
	equal(t, MiB(512)+" "+MiB(10240)+" "+MiB(1536), "512M 10G 1.5G")
	equal(t, List([]string{"0", "1", "2", "5", "6:1", "4", "3"}), "0-2,5,6:1,4,3")
	now := time.Date(2026, 3, 4, 14, 40, 0, 0, time.Local)
	equal(t, Clock(now.UTC(), now), "14:40")
	equal(t, Clock(now.AddDate(0, 0, -1), now), "Mar 3 14:40")
	equal(t, Clock(now.AddDate(-1, 0, 0), now), "2025-03-04 14:40")
}

func TestUser(t *testing.T) {
	equal(t, User(0), "root")
	equal(t, User(1987654321), "1987654321")
}

func TestWrap(t *testing.T) {
	if got := Wrap("one two three 训练训练训练", 7); !slices.Equal(got, []string{"one two", "three", "训练训", "练训练"}) {
		t.Errorf("got %q", got)
	}
}

func TestTable(t *testing.T) {
	table := Table{Columns: []Column{{Title: "ID", Right: true}, {Title: "NOTE", Optional: true}, {Title: "NAME", Min: 6}}}
	equal(t, table.String(), "")
	table.Add("1", "训练", "a long name\n")
	table.AddCells(Cell{"100", Red})
	equal(t, table.String(), " ID  NOTE  NAME\n  1  训练  a long name\\n\n100\n")
	table.Width = 18
	equal(t, table.String(), " ID  NOTE  NAME\n  1  训练  a long…\n100\n")
	table.Width = 12
	equal(t, table.String(), " ID  NAME\n  1  a long…\n100\n")
	table.Color = true
	if got := table.String(); !strings.HasSuffix(got, "\x1b[31m100\x1b[0m\n") {
		t.Errorf("got %q", got)
	}
}

func FuzzTextFits(f *testing.F) {
	f.Add("a\x1b训练\xff e\u0301", uint8(5))
	f.Fuzz(func(t *testing.T, text string, width uint8) {
		if !visible(Text(text)) || !visible(Command([]string{text, text})) {
			t.Errorf("%q stays unsafe", text)
		}
		table := Table{Columns: []Column{{Title: "A", Min: 3}, {Title: "B", Right: true}}, Width: int(width) + 2}
		table.Add(text, text)
		for _, line := range append(Wrap(Text(text), table.Width), strings.Split(table.String(), "\n")...) {
			if Width(line) > table.Width {
				t.Errorf("%q is over %d cells", line, table.Width)
			}
		}
	})
}

func TestBar(t *testing.T) {
	for fraction, want := range map[float64]string{-1: "|····", 0: "|····", 0.01: "■|···", 0.5: "■■|··", 7: "■■■■|"} {
		filled, empty := Bar(fraction, 4)
		equal(t, filled+"|"+empty, want)
	}
}

func TestWidth(t *testing.T) {
	for text, want := range map[string]int{
		"a■·□…✓": 6, "训练": 4, "한": 2, "Ａ": 2, "e\u0301": 1, "🚀": 2, "⌛": 2, "❤\ufe0f": 2, "🇫🇷": 2,
	} {
		if got := Width(text); got != want {
			t.Errorf("%q fills %d cells, want %d", text, got, want)
		}
	}
}

func TestALongTableIsLaidOutAsOne(t *testing.T) {
	for _, rows := range []int{0, 1, pageRows, 2*pageRows + 1} {
		columns := []Column{{Title: "N", Right: true}, {Title: "TEXT"}}
		cells := func(i int) []Cell { return []Cell{{strconv.Itoa(i * i), Red}, {Text: endOfField + endOfRow}} }
		whole, numbers := Table{Columns: columns, Color: true}, make([]int, rows)
		for i := range numbers {
			numbers[i] = i
			whole.AddCells(cells(i)...)
		}
		var got strings.Builder
		WriteTable(&got, &Table{Columns: columns, Color: true}, slices.Values(numbers), cells, func(int) string { return "" })
		if got.String() != whole.String() {
			t.Errorf("%d rows: got %.200q", rows, got.String())
		}
	}
}
