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

// Changed tells of the files of code that changed while a job waited. It is "" if there are none.
func Changed(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return Files(names) + " changed while it waited, which --snapshot prevents"
}

// Commit names a commit, and says if the code differed from it.
func Commit(commit string, dirty *bool) string {
	if OrZero(dirty) {
		return commit + ", with uncommitted edits"
	}
	return commit
}
