package history

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"gpurun/internal/sys/shareddir"
)

// lineOf is a line of job 1, with times in hours since it was submitted.
func lineOf(state string, started, ended, ran time.Duration) Line {
	return Line{
		ID: 1, UID: 1000, State: state, Submitted: epoch(),
		Started: epoch().Add(started * time.Hour), Ended: epoch().Add(ended * time.Hour), Ran: ran * time.Hour,
	}
}

func verdicts(records []Line) string {
	var words []string
	for _, r := range records {
		if r.ID == 1 {
			words = append(words, fmt.Sprint(r.State, " ", r.Ran.Hours()))
		}
	}
	return strings.Join(words, ", ")
}

func walked(t *testing.T, dir *shareddir.Dir, filter Filter) (records []Line) {
	t.Helper()
	must(t, Walk(dir, filter, func(r Line) bool {
		records = append(records, r)
		return true
	}))
	return records
}

func TestALostLineIsProvisional(t *testing.T) {
	lost := lineOf(Lost, 0, 2, 2)
	otherUser, otherTime, otherRun := lineOf(Failed, 3, 4, 1), lineOf(Failed, 3, 4, 1), lineOf(Failed, 3, 4, 1)
	otherUser.UID, otherTime.Submitted, otherRun.Run = 1001, epoch().Add(time.Millisecond), 1
	otherZone := lineOf(Succeeded, 0, 9, 3)
	otherZone.Submitted = epoch().In(time.FixedZone("", 3600))
	for name, c := range map[string]struct {
		lines         []Line
		want, allTime string
	}{
		"alone":                 {[]Line{lost}, "lost 2", "lost 2"},
		"twice":                 {[]Line{lost, lost}, "lost 2", "lost 2"},
		"overruled":             {[]Line{lost, lineOf(Succeeded, 0, 9, 3)}, "succeeded 3", "succeeded 3"},
		"from its last start":   {[]Line{lost, lineOf(Succeeded, 8, 9, 3)}, "succeeded 3", "succeeded 3"},
		"in another time zone":  {[]Line{lost, otherZone}, "succeeded 3", "succeeded 3"},
		"second":                {[]Line{lineOf(Failed, 0, 1, 1), lost}, "failed 1", "failed 1"},
		"counted anew":          {[]Line{lost, lineOf(Succeeded, 8, 9, 1)}, "succeeded 1", "superseded 2, succeeded 1"},
		"lost again":            {[]Line{lost, lineOf(Lost, 8, 9, 1)}, "lost 1", "superseded 2, lost 1"},
		"given up with no time": {[]Line{lost, lineOf(Lost, 0, 9, 0)}, "lost 0", "superseded 2, lost 0"},
		"another user's":        {[]Line{lost, otherUser}, "lost 2, failed 1", "lost 2, failed 1"},
		"an id used again":      {[]Line{lost, otherTime}, "lost 2, failed 1", "lost 2, failed 1"},
		"another run":           {[]Line{lost, otherRun}, "lost 2, failed 1", "lost 2, failed 1"},
	} {
		// With the second gap, the lines lie in different files, and not all in the history's tail.
		for _, gap := range []int{0, 2 * tailBytes} {
			t.Run(fmt.Sprint(name, "/", gap), func(t *testing.T) {
				dir, filler := newDir(t), ordinary(2)
				filler.Reason = strings.Repeat("x", maxTextBytes)
				for i, r := range c.lines {
					if i > 0 && gap > 0 {
						must(t, dir.Rename(currentName, archiveName(int64(i))))
						addRaw(t, dir, strings.Repeat(string(encode(nil, filler)), gap/maxTextBytes))
					}
					add(t, dir, r)
				}
				for filter, want := range map[*Filter]string{{ID: 1}: c.want, {ID: 1, AllTime: true}: c.allTime} {
					read, err := Read(dir, *filter)
					must(t, err)
					if got, forward := verdicts(read), verdicts(walked(t, dir, *filter)); got != want || forward != want {
						t.Errorf("with AllTime %v, Read gave %q and Walk %q, want %q", filter.AllTime, got, forward, want)
					}
				}
			})
		}
	}
}

func TestEveryReaderDropsAProvisionalLine(t *testing.T) {
	dir := newDir(t)
	var cursor Cursor
	add(t, dir, ordinary(2), lineOf(Succeeded, 0, 1, 1), ordinary(3))
	_, err := cursor.Read(dir, Filter{})
	must(t, err)
	add(t, dir, lineOf(Lost, 0, 2, 2))

	wantIDs(t, dir, Filter{Last: 2}, 1, 3)
	wantIDs(t, dir, Filter{Keep: Line.Fails})
	wantIDs(t, dir, Filter{Since: epoch().Add(90 * time.Minute)})
	if r, _ := Find(dir, 1, 0); r.State != Succeeded {
		t.Errorf("Find gave %q", r.State)
	}
	if fresh, _ := cursor.Read(dir, Filter{}); len(fresh) > 0 {
		t.Errorf("the cursor gave %q", verdicts(fresh))
	}
	var latest []int64
	must(t, Latest(dir, func(r Line) bool {
		latest = append(latest, r.ID)
		return true
	}))
	if !slices.Equal(latest, []int64{3, 1, 2}) {
		t.Errorf("Latest gave %v", latest)
	}
}
