package code

import (
	"bufio"
	"os"
	"strings"

	"gpurun/internal/data/state"
	"gpurun/internal/sys/wire"
	"gpurun/internal/text/display"
)

// A Report is which code a task has started on. Its file is a patch for git apply,
// which passes over the first line, where the rest is.
type Report struct {
	state.Code
	Submitted int64 // tells its job from another that had the same id
	Diff      string

	unknown wire.Unknown
}

const opener = "# gpurun: "

// Fields implements wire.Object.
func (r *Report) Fields(c *wire.Codec) *wire.Unknown {
	r.CodeFields(c)
	wire.Int(c, "submitted", &r.Submitted)
	return &r.unknown
}

func (r Report) encode() []byte {
	return append(append(wire.Marshal([]byte(opener), &r), '\n'), r.Diff...)
}

// Save writes the report, and makes its directory.
func (r Report) Save(file string) error { return store(file, r.encode()) }

// Load reads what Save wrote. What cannot be read says nothing.
func Load(file string) Report {
	data, _ := os.ReadFile(file)
	first, diff, _ := strings.Cut(string(data), "\n")
	r := parse(first)
	r.Diff = diff
	return r
}

// Recall is what the report in a file says of the job that was submitted then.
func Recall(file string, submitted int64) state.Code {
	in, err := os.Open(file)
	if err != nil {
		return state.Code{}
	}
	defer in.Close()
	first, _ := bufio.NewReader(in).ReadString('\n') // what is cut short does not parse
	if r := parse(first); r.Submitted == submitted {
		return r.Code
	}
	return state.Code{}
}

func parse(line string) (r Report) {
	if wire.Unmarshal(strings.TrimPrefix(line, opener), &r) != nil {
		return Report{}
	}
	return r
}

// Warning is the line for the log of a job whose code has changed while it waited, or "".
func Warning(key state.Key, changed []string) string {
	if len(changed) == 0 {
		return ""
	}
	return "warning: " + display.Files(changed) + " changed while job " + string(key) +
		" waited; it runs with what is there now; to run the code as it was submitted, use --snapshot"
}
