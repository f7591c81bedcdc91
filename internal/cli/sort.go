package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"gpurun/internal/data/history"
	"gpurun/internal/job"
	"gpurun/internal/text/display"
	"gpurun/internal/text/metric"
	"gpurun/internal/user/logfile"
)

// order is the value of --sort.
type order struct {
	name         string
	highestFirst bool
}

func setSort(c *call, text string) error {
	c.order.name, c.order.highestFirst = strings.CutPrefix(text, "-")
	if strings.TrimSpace(c.order.name) == "" || strings.HasPrefix(c.order.name, "-") {
		return fmt.Errorf("%q is no name; write --sort val_loss, or --sort=-accuracy for the highest first", text)
	}
	return nil
}

var errSortsNoJob = errors.New("--sort needs the jobs to compare; name a sweep, or give a pattern, " +
	"as in gpurun --history 'lr-*' --sort val_loss")

// All the logs together are searched for so many bytes, so that few runs are searched far and many quickly.
const (
	searchBytes = 512 << 20
	blockBytes  = 64 << 10
)

// A ranking is the value that each row is sorted by.
type ranking struct {
	order
	values  map[[2]int64]metric.Value // by id and run
	ofEach  bool                      // the name is one of --each, and so has a column already
	remarks []string
}

// rank sorts the rows. Those that have no number to go by come last, and equal ones keep their order.
func (c *call) rank(s *sheet, rows []row) (*ranking, error) {
	k := &ranking{order: c.order, values: map[[2]int64]metric.Value{}}
	var own []row
	for _, r := range rows {
		line := s.line(r)
		if text, given := history.Values(line.Params)[k.name]; given {
			k.ofEach, k.values[[2]int64{r.id, r.run}] = true, eachValue(text)
		}
		if line.UID == os.Geteuid() {
			own = append(own, r)
		}
	}
	if !k.ofEach && len(own) == 0 && len(rows) > 0 {
		return nil, fmt.Errorf("--sort %s needs the runs' output, which only their owner can read; "+
			"sort by an --each name",
			display.Text(k.name))
	}
	if !k.ofEach {
		k.remark(rows, k.search(c, own))
	}
	slices.SortStableFunc(rows, func(a, b row) int { return k.compare(k.of(a.id, a.run), k.of(b.id, b.run)) })
	return k, nil
}

func (k *ranking) of(id, run int64) metric.Value { return k.values[[2]int64{id, run}] }

func eachValue(text string) metric.Value {
	if v, isNumber := metric.Parse(text); isNumber {
		return v
	}
	return metric.Value{Text: strings.Clone(text), Number: math.NaN()}
}

// compare puts numbers first, then NaN and the like or the words of an --each, and then what has no value.
func (k *ranking) compare(a, b metric.Value) int {
	class := func(v metric.Value) int {
		switch {
		case v.Finite():
			return 0
		case v.Text != "":
			return 1
		}
		return 2
	}
	within := 0
	if a.Finite() {
		within = cmp.Compare(a.Number, b.Number)
	} else if k.ofEach {
		within = strings.Compare(a.Text, b.Text)
	}
	if k.highestFirst {
		within = -within
	}
	return cmp.Or(cmp.Compare(class(a), class(b)), within)
}

// search reads the ends of the logs. If one that has no value was not read whole, it returns how much was.
func (k *ranking) search(c *call, rows []row) (searched int64) {
	rows = slices.DeleteFunc(rows, func(r row) bool { return r.ended == nil && r.live == nil })
	most := max(searchBytes/int64(max(len(rows), 1)), blockBytes)
	values, unread := make([]metric.Value, len(rows)), make([]bool, len(rows))
	var readers sync.WaitGroup
	count := min(runtime.NumCPU(), 8)
	for first := range count {
		readers.Go(func() {
			buffer := make([]byte, blockBytes)
			for i := first; i < len(rows); i += count {
				path := c.jobs.Store.LogPath(rows[i].id, rows[i].run)
				values[i], unread[i] = lastValue(path, k.name, most, buffer, rows[i].live != nil)
			}
		})
	}
	readers.Wait()
	for i, r := range rows {
		k.values[[2]int64{r.id, r.run}] = values[i]
		if values[i].Text == "" && unread[i] {
			searched = most
		}
	}
	return searched
}

func lastValue(path, name string, most int64, buffer []byte, growing bool) (v metric.Value, unread bool) {
	search := metric.Search{Name: name, Ignore: job.Prefix}
	unread = logfile.Backward(path, most, buffer, func(block []byte) bool {
		v = search.Last(block)
		if growing && endsInNumber(block) {
			v = cmp.Or(search.Last(bytes.TrimRight(block, numberBytes)), v)
		}
		growing = false
		return v.Text == ""
	})
	return v, unread
}

const numberBytes = "0123456789.eE+-"

// endsInNumber reports whether a buffer may have been written out in the middle of
// one, so that 0.45 reads as 0. A progress bar, which follows a return, is drawn whole.
func endsInNumber(block []byte) bool {
	start := bytes.LastIndexAny(block, "\r\n")
	return start >= 0 && block[start] == '\n' && strings.IndexByte(numberBytes, block[len(block)-1]) >= 0
}

// remark accounts for the rows that come last.
func (k *ranking) remark(rows []row, searched int64) {
	without, diverged := 0, 0
	for _, r := range rows {
		switch v := k.of(r.id, r.run); {
		case v.Text == "" && r.state != history.Waiting:
			without++
		case v.Text != "" && !v.Finite():
			diverged++
		}
	}
	where := "output"
	if searched > 0 {
		where = fmt.Sprintf("last %d KiB of output", searched>>10)
	}
	if diverged > 0 {
		k.remarks = append(k.remarks, fmt.Sprintf("Sorted last: %s whose %s is NaN, infinite or not a plain number.",
			display.Count(diverged, "run"), k.name))
	}
	if without > 0 {
		k.remarks = append(k.remarks, fmt.Sprintf("Sorted last: %s with no %s=NUMBER or %[2]s: NUMBER in the %s.",
			display.Count(without, "run"), k.name, where))
	}
}

// columns is what a table gains. k may be nil.
func (k *ranking) columns() []history.Column {
	if k == nil || k.ofEach {
		return nil
	}
	return []history.Column{{Name: k.name, Text: func(r history.Line) string { return k.of(r.ID, r.Run).Text }}}
}

// ranked is a job in JSON, with the value that it is sorted by.
type ranked struct {
	job   any
	value metric.Value
}

// MarshalJSON adds two fields to the job's own. JSON has no NaN, so only the text can say that.
func (r ranked) MarshalJSON() ([]byte, error) {
	added := struct {
		Value *float64 `json:"sort_value"`
		Text  *string  `json:"sort_text"`
	}{Text: display.NullIfZero(r.value.Text)}
	if r.value.Finite() {
		added.Value = &r.value.Number
	}
	own, err := display.JSON(r.job)
	more, moreErr := display.JSON(added)
	if err != nil || moreErr != nil {
		return nil, errors.Join(err, moreErr)
	}
	return slices.Concat(bytes.TrimSuffix(own, []byte("}\n")), []byte(","), more[1:]), nil
}
