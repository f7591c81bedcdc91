package wire

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

// sample has a field of each kind.
type sample struct {
	N       int64     `json:"n,omitempty"`
	S       string    `json:"s,omitempty"`
	B       bool      `json:"b,omitempty"`
	Ns      []int64   `json:"ns,omitempty"`
	Ss      []string  `json:"ss,omitempty"`
	One     *sample   `json:"one,omitempty"`
	Many    []*sample `json:"many,omitempty"`
	raw     Raw
	unknown Unknown
}

func (s *sample) Fields(c *Codec) *Unknown {
	Int(c, "n", &s.N)
	String(c, "s", &s.S)
	Bool(c, "b", &s.B)
	Ints(c, "ns", &s.Ns)
	Strings(c, "ss", &s.Ss)
	Nested(c, "one", &s.One)
	Objects(c, "many", &s.Many)
	Verbatim(c, "raw", &s.raw)
	return &s.unknown
}

// open knows no field, so it keeps them all.
type open struct{ unknown Unknown }

func (o *open) Fields(*Codec) *Unknown { return &o.unknown }

var rewrites = []struct{ in, out string }{
	{`{}`, `{}`},
	{" {\t\"s\" : \"x\" ,\r\n\"n\" : -5 } ", `{"n":-5,"s":"x"}`},
	{`{"n":0,"s":"","b":false,"ns":[],"one":null,"many":null}`, `{}`},
	{
		`{"ns":[-9223372036854775808,0,9223372036854775807],"b":true}`,
		`{"b":true,"ns":[-9223372036854775808,0,9223372036854775807]}`,
	},
	{`{"ss":["\u00e9\ud83d\ude00\/","\n\"\\",""]}`, `{"ss":["é😀/","\u000a\"\\",""]}`},
	{`{"s":"\udcff\ud800"}`, `{"s":"\udcff�"}`},
	{`{"\u006e":1,"n":2}`, `{"n":2}`},
	{`{"x":[1.5e-3, {"":null}],"one":{"y":"}","n":1},"z":false}`, `{"one":{"n":1,"y":"}"},"x":[1.5e-3, {"":null}],"z":false}`},
	{`{"many":[{},{"n":1}],"raw":{"a" :1}}`, "{\"many\":[\n{},\n{\"n\":1}],\"raw\":{\"a\" :1}}"},
}

var refusals = []string{
	``, `null`, `[]`, `{`, `{}x`, "{}\x00", `{,}`, `{"n":1,}`, `{"n" 1}`, `{"n":}`, `{"n":01}`, `{"n":-}`, `{"n":1.0}`,
	`{"n":9223372036854775808}`,
	`{"n":"1"}`, `{"s":1}`, `{"b":1}`, `{"ns":[1,]}`, `{"ns":[,1]}`, `{"many":[null]}`, `{"s":"\x"}`, `{"s":"\u12"}`,
	`{"s":"\u+123"}`, "{\"s\":\"\n\"}",
	`{"x":tru}`, `{"x":1.}`, `{"x":1e}`, `{"x":[}}`, `{"x":{1:2}}`,
	`{"x":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + `}`,
}

func TestRewrite(t *testing.T) {
	for _, test := range rewrites {
		var s sample
		if err := Unmarshal(test.in, &s); err != nil || string(Marshal(nil, &s)) != test.out {
			t.Errorf("%s became %s (%v), want %s", test.in, Marshal(nil, &s), err, test.out)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, text := range append(refusals, `{"x":`+strings.Repeat("[", 10<<20)) {
		if Unmarshal(text, new(sample)) == nil {
			t.Errorf("%.40q was accepted", text)
		}
	}
}

func generic(t *testing.T, text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil || !json.Valid([]byte(text)) {
		t.Fatalf("encoding/json refuses %q: %v", text, err)
	}
	return value
}

// FuzzUnmarshal compares what is accepted, and what it means, with encoding/json.
func FuzzUnmarshal(f *testing.F) {
	for _, test := range rewrites {
		f.Add(test.in)
	}
	for _, text := range refusals {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var kept open
		var fields map[string]json.RawMessage
		if err := Unmarshal(text, &kept); err == nil {
			// A stray byte in a key may come back as its surrogate, which encoding/json reads alike.
			if in, out := generic(t, text), generic(t, string(Marshal(nil, &kept))); utf8.ValidString(text) &&
				!strings.Contains(strings.ToLower(text), `\udc`) && !reflect.DeepEqual(in, out) {
				t.Fatalf("%v became %v", in, out)
			}
		} else if json.Unmarshal([]byte(text), &fields) == nil && fields != nil && fields[""] == nil &&
			strings.Count(text, "[")+strings.Count(text, "{") <= maxDepth {
			t.Fatalf("valid JSON was refused: %v", err)
		}

		var first, second sample
		if Unmarshal(text, &first) != nil {
			return
		}
		written := string(Marshal(nil, &first))
		generic(t, text)
		generic(t, written)
		if err := Unmarshal(written, &second); err != nil || string(Marshal(nil, &second)) != written {
			t.Fatalf("%s became %s (%v)", written, Marshal(nil, &second), err)
		}
	})
}

// FuzzMarshal checks that any bytes come back, and that text is what encoding/json would store.
func FuzzMarshal(f *testing.F) {
	f.Add("plain", "<é😀\u2028\ufffd>\x00\x7f\"\\", int64(-1), true)
	f.Add("\xff\x80\xc3", "\xed\xb3\xbf\\udcff", int64(1<<63-1), false)
	f.Fuzz(func(t *testing.T, a, b string, n int64, truth bool) {
		want := sample{
			N: n, S: a, B: truth, Ns: []int64{n, 0}, Ss: []string{b, a + b}, One: &sample{S: b}, Many: []*sample{{}, {N: n}},
		}
		written := Marshal(nil, &want)
		var got sample
		if err := Unmarshal(string(written), &got); err != nil || !reflect.DeepEqual(got, want) || !utf8.Valid(written) {
			t.Fatalf("%s came back as %+v (%v)", written, got, err)
		}
		if !utf8.ValidString(a) || !utf8.ValidString(b) {
			return
		}
		theirs, _ := json.Marshal(want)
		if got = (sample{}); Unmarshal(string(theirs), &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s was read as %+v", theirs, got)
		}
		if !reflect.DeepEqual(generic(t, string(written)), generic(t, string(theirs))) {
			t.Fatalf("we write %s, and encoding/json %s", written, theirs)
		}
	})
}
