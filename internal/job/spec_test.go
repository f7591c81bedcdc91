package job

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"gpurun/internal/job/sweep"
)

func TestEveryFieldOfASpecIsStored(t *testing.T) {
	want := NewSpec()
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Struct:
			for _, field := range v.Fields() {
				if field.CanSet() {
					fill(field)
				}
			}
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
			fill(v.Index(1))
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem())
		case reflect.String:
			v.SetString("a\xff\n\"")
		case reflect.Bool:
			v.SetBool(true)
		default:
			v.SetInt(3)
		}
	}
	fill(reflect.ValueOf(want).Elem())
	want.Sweep = "{}"
	data := want.Encode()
	if got, err := DecodeSpec(data); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
	if bytes.Count(data, []byte("\n")) != 1 {
		t.Errorf("a runner reads one line, and this is %q", data)
	}
}

// Zero is left out of the file, and must not come back as the default.
func TestSpecKeepsItsZeros(t *testing.T) {
	want := NewSpec()
	want.Num, want.MaxWait, want.Grace = 0, 0, 0
	if got, err := DecodeSpec(want.Encode()); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
}

func TestDecodeSpecRefuses(t *testing.T) {
	for text, want := range map[string]string{
		``: "damaged", `{"version":1,"args":["tr`: "damaged", `{"version":1,"args":"true"}`: "damaged",
		`{"version":4}`: "upgrade gpurun", `{"version":4,"args":"true"}`: "upgrade gpurun",
	} {
		if _, err := DecodeSpec([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzDecodeSpec(f *testing.F) {
	spec := NewSpec()
	spec.Args, spec.Env, spec.Name = []string{"python", "--token", "{a}\xff"}, []string{"A=b"}, "n{a}"
	f.Add(spec.Encode())
	plan, err := sweep.Each([]string{"a=1..3", "b=x,y"})
	if err != nil || spec.SetPlan(plan) != nil {
		f.Fatal("no plan", err)
	}
	f.Add(spec.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		spec, err := DecodeSpec(data)
		if err != nil {
			return
		}
		if again, err := DecodeSpec(spec.Encode()); err != nil || !bytes.Equal(again.Encode(), spec.Encode()) {
			t.Fatalf("%s does not come back: %v", spec.Encode(), err)
		}
		spec.Info().Pack()
		if plan, err := spec.Plan(); err == nil && plan != nil && plan.Len() > 0 {
			plan.Args(plan.Len(), spec.Args, spec.Shell)
		}
	})
}
