package display

import "strconv"

// Files names the first of some files, and counts the rest. A list that has been cut ends in "…".
func Files(names []string) string {
	const shown = 12
	switch {
	case len(names) <= shown:
		return Command(names)
	case names[len(names)-1] == "…":
		return Command(names[:shown]) + " and over " + strconv.Itoa(len(names)-1-shown) + " more"
	}
	return Command(names[:shown]) + " and " + strconv.Itoa(len(names)-shown) + " more"
}
