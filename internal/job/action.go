package job

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Verb is what can be asked of a job.
type Verb string

// The verbs.
const (
	VerbCancel    Verb = "cancel"
	VerbSkip      Verb = "skip" // a sweep's runs, which have not started
	VerbAmend     Verb = "amend"
	VerbPause     Verb = "pause"
	VerbResume    Verb = "resume"
	VerbLend      Verb = "lend"
	VerbVacate    Verb = "vacate"
	VerbAttach    Verb = "attach"
	VerbInterrupt Verb = "interrupt" // a Ctrl-C of one who has attached
	VerbAwait     Verb = "await"     // is answered by the job's end
)

// Action is a request to a job's keeper or back end. What is nil is not asked for.
type Action struct {
	Verb  Verb
	Grace *time.Duration // a cancel's, if it is to be shorter than the job's own
	Runs  []int64        // to skip

	Priority    *int
	Limit       *time.Duration
	MaxParallel *int
}

// String is the action as it goes through a doorbell.
func (a Action) String() string {
	text := []byte(a.Verb + " ")
	for _, run := range a.Runs {
		text = fmt.Append(text, run, " ")
	}
	text = appendSetting(text, "grace", a.Grace)
	text = appendSetting(text, "priority", a.Priority)
	text = appendSetting(text, "limit", a.Limit)
	return string(appendSetting(text, "max_parallel", a.MaxParallel))
}

func appendSetting[T ~int | ~int64](text []byte, name string, value *T) []byte {
	if value == nil {
		return text
	}
	return fmt.Appendf(text, "%s=%d ", name, int64(*value))
}

// ErrUnknownAction is a keeper's answer to what it does not understand.
var ErrUnknownAction = errors.New("the job was started with another version of gpurun, which cannot do that")

// ParseAction reads what String wrote.
func ParseAction(text string) (Action, error) {
	verb, rest, _ := strings.Cut(text, " ")
	a := Action{Verb: Verb(verb)}
	for word := range strings.FieldsSeq(rest) {
		name, digits, named := strings.Cut(word, "=")
		if !named {
			name, digits = "", word
		}
		number, err := strconv.ParseInt(digits, 10, 64)
		switch {
		case err != nil:
			return a, ErrUnknownAction
		case name == "" && a.Verb == VerbSkip:
			a.Runs = append(a.Runs, number)
		case name == "grace" && number >= 0:
			a.Grace = new(time.Duration(number))
		case name == "priority":
			a.Priority = new(int(number))
		case name == "limit" && number >= 0:
			a.Limit = new(time.Duration(number))
		case name == "max_parallel" && number > 0:
			a.MaxParallel = new(int(number))
		default:
			return a, ErrUnknownAction
		}
	}
	return a, nil
}
