// Package doctor checks that a machine is fit for gpurun, and names the remedy
// for what is not. It takes no lock and changes nothing.
package doctor

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"gpurun/internal/pool/queue"
	"gpurun/internal/text/display"
	"gpurun/internal/user/autostart"
	"gpurun/internal/user/config"
)

// Level says how much a finding matters.
type Level string

// Only a Problem keeps jobs from running, or lets two of them share a GPU.
const (
	OK      Level = "ok"
	Note    Level = "note"
	Warning Level = "warning"
	Problem Level = "problem"
)

// Finding is the outcome of one check. People script against its fields.
type Finding struct {
	Check  string  `json:"check"`
	Level  Level   `json:"level"`
	Detail string  `json:"detail"`
	Remedy *string `json:"remedy"`
}

// Report is all the findings, in a fixed order.
type Report []Finding

// Examine runs every check, for this user and this pool.
func Examine(paths queue.Paths) Report {
	personal, personalErr := config.LoadPersonal()
	report, gpus := checkDriver(paths, personal.Slurm)
	report = append(report, checkFailures(paths)...)
	report = append(report, checkDirectory("directory", paths.Live, paths.Custom))
	if paths.Lasting != paths.Live {
		report = append(report, checkDirectory("history", paths.Lasting, paths.Custom))
	}
	report = append(report, checkState(paths.Live), checkPrivateTmp("/", paths), checkJobFiles(paths.Live))
	report = append(report, checkPolicy(paths.Policy, gpus)...)
	report = append(report, checkPersonal(personal, personalErr)...)
	logout := checkLogout("/", display.User(os.Geteuid()), autostart.Enabled())
	return slices.Concat(report, Report{checkSandbox(), logout}, checkPrograms())
}

func fine(check, format string, args ...any) Finding { return found(check, OK, format, args...) }

func found(check string, level Level, format string, args ...any) Finding {
	return Finding{Check: check, Level: level, Detail: fmt.Sprintf(format, args...)}
}

func (f Finding) so(format string, args ...any) Finding {
	f.Remedy = new(fmt.Sprintf(format, args...))
	return f
}

// explained splits one of gpurun's errors into its cause and its way out.
func explained(check string, level Level, err error, usualRemedy string) Finding {
	cause, remedy := err.Error(), usualRemedy
	if i := strings.LastIndex(cause, "; "); i >= 0 {
		cause, remedy = cause[:i], cause[i+2:]
	}
	return found(check, level, "%s", cause).so("%s", remedy)
}

// Count is the number of findings at a level.
func (r Report) Count(level Level) (n int) {
	for _, f := range r {
		if f.Level == level {
			n++
		}
	}
	return n
}

// Text never wraps a line, so that a remedy can be copied.
func (r Report) Text(color bool) string {
	styles := map[Level]display.Style{OK: display.Green, Note: display.Dim, Warning: display.Yellow, Problem: display.Red}
	var text strings.Builder
	for _, f := range r {
		fmt.Fprintf(&text, "%s  %-15s  %s\n", styles[f.Level].Paint(fmt.Sprintf("%-7s", f.Level), color), f.Check,
			display.Text(f.Detail))
		if f.Remedy != nil {
			fmt.Fprintf(&text, "%26s-> %s\n", "", display.Text(*f.Remedy))
		}
	}
	fmt.Fprintf(&text, "\n%s, %s.\n", display.Count(r.Count(Problem), "problem"), display.Count(r.Count(Warning), "warning"))
	return text.String()
}
