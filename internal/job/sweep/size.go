package sweep

import "errors"

const (
	// maxArgBytes is the longest argument that Linux passes to a program.
	maxArgBytes = 128<<10 - 1
	// maxCommandBytes is the most that it passes in all, however large the stack.
	maxCommandBytes = 6 << 20
)

// CheckSize refuses a template that the longest values would make too long to
// run. It only counts, since the command might not even fit into memory.
func (p *Plan) CheckSize(template []string) error {
	longest := make([]string, len(p.Axes))
	for i, axis := range p.Axes {
		longest[i] = axis.longest()
	}
	total := 0
	for i, arg := range template {
		size, spared := len(arg), 0
		uses := make([]int, len(p.Axes))
		for _, s := range p.slots(arg) {
			size += len(longest[s.axis]) - (s.end - s.start)
			uses[s.axis]++
		}
		for axis, count := range uses {
			// fillScript writes such a value only once.
			if i == 2 && template[1] == "-c" && count > 1 && !only(longest[axis], plain) {
				spared += (count - 1) * len(longest[axis])
			}
		}
		if size-spared > maxArgBytes {
			return errors.New("with its values, an argument is over Linux's limit of 128 KiB; put long values in " +
				"files, and sweep over their names")
		}
		total += size
		if total > maxCommandBytes {
			return errors.New("with its values, the command is over Linux's limit of 6 MiB; put long values in " +
				"files, and sweep over their names")
		}
	}
	return nil
}

func (a Axis) longest() (longest string) {
	for _, item := range a.Items {
		for _, index := range []int{0, max(item.Count-1, 0)} {
			if text := (Axis{Items: []Item{item}}).at(index); len(text) > len(longest) {
				longest = text
			}
		}
	}
	return longest
}
