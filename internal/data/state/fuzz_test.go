package state_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/sched"
)

const now = state.Time(time.Hour)

// FuzzDecode checks that the scheduler can work with whatever Decode accepts.
func FuzzDecode(f *testing.F) {
	for seed := range uint64(20) {
		f.Add(nonsense(seed).Encode(0))
	}
	f.Fuzz(use)
}

// Mutated bytes seldom make jobs that refer to each other, so these are drawn whole.
func TestSchedulerSurvivesNonsense(t *testing.T) {
	accepted := 0
	for seed := range uint64(5000) {
		data := nonsense(seed).Encode(0)
		if _, err := state.Decode(data); err == nil {
			accepted++
		}
		use(t, data)
	}
	if accepted < 1000 {
		t.Errorf("only %d states got past Decode", accepted)
	}
}

func use(t *testing.T, data []byte) {
	s, err := state.Decode(data)
	if err != nil {
		return
	}
	hang := time.AfterFunc(time.Minute, func() { panic("the scheduler hangs on " + string(data)) })
	defer func() {
		hang.Stop()
		if t.Failed() {
			return
		}
		if failure := recover(); failure != nil {
			t.Logf("the state: %s", data)
			panic(failure)
		}
	}()
	written := s.Encode(0)
	sched.Explain(s, now)
	sched.Forecast(s, now)

	plan := sched.Plan(s, now)
	if !bytes.Equal(s.Encode(0), written) {
		t.Fatalf("planning has changed %s", written)
	}
	plan.Apply(s, now)
	if _, err := state.Decode(s.Encode(0)); err != nil {
		t.Fatalf("the plan has spoilt %s: %v", written, err)
	}
}

// nonsense is a state whose fields have the right types, and no more sense than that.
func nonsense(seed uint64) *state.State {
	s := new(state.State)
	scramble(rand.New(rand.NewPCG(seed, 0)), reflect.ValueOf(s).Elem(), "")
	s.Version, s.Declared, s.LegacySize, s.LastID = state.Version, 0, 0, 0
	return s
}

func scramble(random *rand.Rand, v reflect.Value, field string) {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := range v.NumField() {
			name := v.Type().Field(i).Name
			usual := name == "Key" || name == "Jobs" || name == "GPUs" || name == "Num" || name == "Phase" ||
				v.Field(i).Kind() == reflect.Struct
			if v.Field(i).CanSet() && name != "Info" && (usual || random.IntN(7) == 0) {
				scramble(random, v.Field(i), name)
			}
		}
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		scramble(random, v.Elem(), field)
	case kind == reflect.Slice:
		length := random.IntN(4)
		if v.Type().Elem().Kind() == reflect.Pointer {
			length = random.IntN(8)
		}
		v.Set(reflect.MakeSlice(v.Type(), length, length))
		for i := range length {
			scramble(random, v.Index(i), field)
		}
	case v.Type() == reflect.TypeFor[state.Key]():
		v.SetString(pick("1", "2", "3", "4", "1.1", "2.1"))
	case field == "Phase":
		v.SetString(pick("", "", "", "", "offered", "running", "running", "paused", "stopping", "reserved", "later"))
	case kind == reflect.String:
		v.SetString(pick("0", "0", "1", "2", "0:0", "GPU-a"))
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.Float64:
		v.SetFloat([]float64{0.5, 2, -1, math.MaxFloat64, math.SmallestNonzeroFloat64}[random.IntN(5)])
	case field == "Num":
		v.SetInt(int64(random.IntN(4)))
	default:
		numbers := []int64{1, 1, 2, 3, -1, 5000, int64(now), int64(now) - 1e9, 1 << 40, math.MaxInt64, math.MinInt64}
		v.SetInt(numbers[random.IntN(len(numbers))])
	}
}
