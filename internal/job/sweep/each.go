package sweep

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"gpurun/internal/text/display"
)

const (
	digits  = "0123456789"
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	// maxBound keeps a range's sums from overflowing.
	maxBound = 1 << 61
)

// Axis is one name of a grid, and the values that it takes.
type Axis struct {
	Name  string `json:"name"`
	Items []Item `json:"items"`
}

// Item is one value, or if Count is set, a range of whole numbers.
type Item struct {
	Text  string `json:"text,omitempty"`
	From  int64  `json:"from,omitempty"`
	Step  int64  `json:"step,omitempty"`
	Count int    `json:"count,omitempty"`
	Width int    `json:"width,omitempty"` // filled with zeros to this length
}

func (a Axis) len() int {
	count := 0
	for _, item := range a.Items {
		count += max(item.Count, 1)
	}
	return count
}

func (a Axis) at(index int) string {
	for _, item := range a.Items {
		switch {
		case index < item.Count:
			return fmt.Sprintf("%0*d", item.Width, item.From+int64(index)*item.Step)
		case index == 0:
			return item.Text
		}
		index -= max(item.Count, 1)
	}
	return ""
}

// Each makes a grid from specs of the form NAME=VALUES. VALUES is a comma list
// of texts and ranges (0..9, 00..10, 0..100..25), which include both ends. A
// comma within brackets, or written \, is part of its value.
func Each(specs []string) (*Plan, error) {
	if len(specs) == 0 {
		return nil, errors.New("there are no values; write NAME=VALUES, as in seed=0..9")
	}
	plan := &Plan{}
	for _, spec := range specs {
		axis, err := parseAxis(spec)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", display.Cut(spec, 60), err)
		}
		if slices.ContainsFunc(plan.Axes, func(other Axis) bool { return other.Name == axis.Name }) {
			return nil, fmt.Errorf("%s is given twice; put all its values in one list, with commas", axis.Name)
		}
		plan.Axes = append(plan.Axes, axis)
		if plan.Len() > maxRuns {
			return nil, fmt.Errorf("with %s the grid has %d runs, and the limit is %d; split it into several sweeps",
				axis.Name, plan.Len(), maxRuns)
		}
	}
	return plan, nil
}

func parseAxis(spec string) (Axis, error) {
	name, list, found := strings.Cut(spec, "=")
	axis := Axis{Name: strings.TrimSpace(name)}
	switch {
	case !utf8.ValidString(spec):
		return Axis{}, errors.New("it is not UTF-8; use UTF-8 text for names and values")
	case !found:
		return Axis{}, errors.New("it has no values; write NAME=VALUES, as in lr=1e-3,1e-4 or seed=0..9")
	case !validName(axis.Name):
		return Axis{}, errors.New("the name must start with a letter, and hold only letters, digits and _ . -")
	}
	values := splitValues(list)
	if whole := cutQuotation(values); whole != "" {
		return Axis{}, fmt.Errorf(`quotes do not keep a comma in its value; write that comma as \, as in %s`,
			display.Cut(display.Text(display.Quote(axis.Name+"="+whole)), 80))
	}
	for _, text := range values {
		item, err := parseItem(strings.TrimSpace(text))
		if err != nil {
			return Axis{}, err
		}
		axis.Items = append(axis.Items, item)
	}
	return axis, nil
}

func validName(name string) bool {
	return strings.IndexAny(name, letters) == 0 && only(name, letters+digits+".-")
}

func splitValues(list string) []string {
	count := func(set string) (n int) {
		for _, bracket := range set {
			n += strings.Count(list, string(bracket))
		}
		return n
	}
	balanced := count("([{") == count(")]}")
	var values []string
	start, depth := 0, 0
	for i := range len(list) + 1 {
		switch {
		case i == len(list), list[i] == ',' && depth == 0 && !strings.HasSuffix(list[:i], `\`):
			values, start = append(values, strings.ReplaceAll(list[start:i], `\,`, ",")), i+1
		case balanced && strings.IndexByte("([{", list[i]) >= 0:
			depth++
		case depth > 0 && strings.IndexByte(")]}", list[i]) >= 0:
			depth--
		}
	}
	return values
}

// cutQuotation finds a quotation that commas have cut into several values, and
// gives the one value that was meant. An apostrophe or an inch mark opens none.
func cutQuotation(values []string) string {
	for _, quote := range []string{`"`, `'`} {
		first := -1
		for i, text := range values {
			if strings.Count(text, quote)%2 == 0 {
				continue
			}
			before := text[:strings.LastIndex(text, quote)]
			opens := before == "" || strings.HasSuffix(before, " ") || strings.HasSuffix(before, "=")
			switch {
			case first >= 0 && (strings.HasSuffix(text, quote) || !opens && strings.Contains(text, quote+" ")):
				whole := strings.TrimSpace(strings.Join(values[first:i+1], `\,`))
				if strings.HasPrefix(whole, quote) && strings.HasSuffix(whole, quote) {
					return whole[1 : len(whole)-1]
				}
				return whole
			case opens:
				first = i
			}
		}
	}
	return ""
}

func parseItem(text string) (Item, error) {
	if text == "" {
		return Item{}, errors.New("a value is empty; check for a stray comma, or a shell variable that is not set")
	}
	parts := strings.Split(text, "..")
	notNumber := func(part string) bool {
		return !strings.ContainsAny(part, digits) || !only(strings.Trim(part, " {}"), digits+"+-.eE")
	}
	if len(parts) == 1 || slices.ContainsFunc(parts, notNumber) { // such as ../data
		return Item{Text: text}, nil
	}
	numbers := []int64{0, 0, 1}
	item := Item{}
	for i, part := range parts {
		part = strings.TrimSpace(part)
		number, err := strconv.ParseInt(part, 10, 64)
		if err != nil || i >= len(numbers) || number > maxBound || number < -maxBound || i == 2 && number < 1 {
			return Item{}, errors.New("a range takes whole numbers, as in 0..9 or, with a step, 0..100..25; list " +
				"other values with commas")
		}
		numbers[i] = number
		if i < 2 && len(part) > 1 && part[0] == '0' {
			item.Width = max(item.Width, min(len(part), 64))
		}
	}
	item.From, item.Step = numbers[0], numbers[2]
	if numbers[1] < item.From {
		item.Step = -item.Step
	}
	count := (numbers[1]-item.From)/item.Step + 1
	if count > maxRuns {
		return Item{}, fmt.Errorf("the range has %d values, and the limit is %d runs; split it into several sweeps",
			count, maxRuns)
	}
	item.Count = int(count)
	return item, nil
}

func only(s, set string) bool { return strings.TrimLeft(s, set) == "" }
