package state_test

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"gpurun/internal/data/state"
	"gpurun/internal/sys/wire"
)

// fill gives every exported field a value that is not zero.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				fill(v.Field(i))
			}
		}
	case reflect.String:
		v.SetString("7")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Float64:
		v.SetFloat(0.5)
	default:
		v.SetInt(state.Version)
	}
}

func TestEveryFieldIsStored(t *testing.T) {
	want := new(state.State)
	fill(reflect.ValueOf(want).Elem())
	if got, err := state.Decode(want.Encode(0)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("a field is missing from a Fields method (%v): %s", err, want.Encode(0))
	}
	var info state.Info
	fill(reflect.ValueOf(&info).Elem())
	if got := (&state.Job{Info: info.Pack()}).Describe(); !reflect.DeepEqual(got, info) {
		t.Errorf("got %+v, want %+v", got, info)
	}
}

func TestDecodeRefuses(t *testing.T) {
	for text, newer := range map[string]bool{
		``: false, `{}`: false, `{"version":1`: false, `{"version":"2"}`: false,
		`{"version":1,"declared":-1}`:                  false,
		`{"version":1,"declared":1025}`:                false,
		`{"version":1,"jobs":[{"id":"../1"}]}`:         false,
		`{"version":1,"jobs":[{"id":"1","num":-1}]}`:   false,
		`{"version":1,"missing":["/etc/passwd"]}`:      false,
		`{"version":2}`:                                true,
		`{"jobs":{"of":"another shape"},"version":99}`: true,
	} {
		_, err := state.Decode([]byte(text))
		if refusal := (*state.NewerError)(nil); err == nil || errors.As(err, &refusal) != newer {
			t.Errorf("%s: got %v; newer is %v", text, err, newer)
		}
	}
}

func TestNoPartOfAStateIsAState(t *testing.T) {
	s := new(state.State)
	fill(reflect.ValueOf(s).Elem())
	for data := bytes.TrimSpace(s.Encode(0)); len(data) > 0; {
		data = data[:len(data)-1]
		if _, err := state.Decode(data); err == nil {
			t.Fatalf("%s was accepted", data)
		}
	}
}

func TestUnknownFieldsSurviveAClone(t *testing.T) {
	const text = `{"version":1,"gpus":[
{"drain":{"a":1},"legacy":{"b":2},"c":3}],"jobs":[
{"id":"1","info":{"d":4},"task":{"e":5},"usage":{"f":6},"sweep":{"g":7},"h":8}],"i":9}`
	s, err := state.Decode([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	if got := string(wire.Marshal(nil, s.Clone())); got != text {
		t.Errorf("got %s", got)
	}
}

func FuzzKey(f *testing.F) {
	for _, text := range []string{
		"1", "12.3", "0", "01", "1.0", "1.", ".1", "1.2.3", "-1", "+1", "../1", "1/", "99999999999999999999",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		key := state.Key(text)
		if id, run := key.Split(); key.Valid() && (id < 1 || state.NewKey(id, run) != key) {
			t.Fatalf("%q counts as valid, and splits into %d and %d", text, id, run)
		}
	})
}
