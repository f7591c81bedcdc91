package blame

import (
	"slices"
	"testing"
	"time"

	"gpurun/internal/job"
)

var (
	success  = job.Outcome{}
	gpuError = job.Outcome{Code: 1, Class: job.GPUError}
	badValue = job.Outcome{Code: 1, Class: "ValueError"}
)

type sweep struct {
	Ledger
	now time.Time
}

func (s *sweep) run(number int64, card string, o job.Outcome) {
	s.Begin(number, []Card{{Key: card}}, s.now)
	s.now = s.now.Add(time.Second)
	s.End(number, o, s.now)
}

func (s *sweep) expect(t *testing.T, setAside ...string) {
	t.Helper()
	if got := s.Review(s.now).SetAside; !slices.Equal(got, setAside) {
		t.Errorf("set aside %q; want %q", got, setAside)
	}
}

func blamingA() *sweep {
	s := new(sweep)
	s.run(1, "b", success)
	for number := range int64(inARow) {
		s.run(2+number, "a", gpuError)
	}
	return s
}

func TestABlamedCardGetsATrialNowAndThen(t *testing.T) {
	s := blamingA()
	s.expect(t, "a")
	s.now = s.now.Add(firstTrial)
	s.expect(t)
	s.run(5, "a", gpuError)
	s.now = s.now.Add(firstTrial)
	s.expect(t, "a")
	s.now = s.now.Add(firstTrial)
	s.run(6, "a", success)
	s.run(7, "a", gpuError)
	s.expect(t)
}

func TestARunThatFailsElsewhereTooClearsTheCardAndStaysFailed(t *testing.T) {
	s := blamingA()
	s.run(9, "c", success)
	s.expect(t, "a")
	if evidence, apartFrom := s.Move(2, s.now); evidence != Firm || !slices.Equal(apartFrom, []string{"a"}) {
		t.Errorf("got %v, apart from %q", evidence, apartFrom)
	}
	s.run(2, "b", gpuError)
	s.expect(t)
	if evidence, _ := s.Move(2, s.now); evidence != None {
		t.Error("it is moved a second time")
	}
}

func TestBadValuesDoNotCountAgainstACardThatHasWorked(t *testing.T) {
	s := new(sweep)
	s.run(1, "a", success)
	s.run(2, "b", success)
	for number := range int64(9) {
		s.run(3+number, "a", badValue)
	}
	s.expect(t)
}

func TestRunThatIsStillStartingIsWaitedForButProvesNothing(t *testing.T) {
	var l Ledger
	start := time.Unix(0, 0)
	l.Expect(2, []Card{{Key: "large", MiB: 80}}, start)
	l.Begin(1, []Card{{Key: "small", MiB: 8}}, start)
	l.End(1, job.Outcome{Code: 1, Class: job.OutOfGPUMemory}, start)
	for after, want := range map[time.Duration]Evidence{0: Pending, job.AtOnce / 2: Pending, job.AtOnce: None} {
		if got, _ := l.Move(1, start.Add(after)); got != want {
			t.Errorf("after %v the evidence is %d, want %d", after, got, want)
		}
	}
}
