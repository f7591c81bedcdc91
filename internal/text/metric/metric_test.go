package metric

import "testing"

func TestLast(t *testing.T) {
	for output, want := range map[string]string{
		"loss=0.4":                                 "0.4",
		"loss=1 loss: 2\n\"loss\": 3}\n":           "3",
		"{'loss': '0.52', 'epoch': 1.0}":           "0.52",
		`"{\"loss\": 2.5E+3}"`:                     "2.5E+3",
		"\r[it/s, loss=0.9]\r[it/s, loss=-.5]":     "-.5",
		"Final loss = 0.25.\r\n":                   "0.25",
		"- loss: 0.31 - val_loss: 0.4":             "0.31",
		"loss=1 val/loss=2 a-loss=3 a.loss=4":      "1",
		"loss=1 loss_scale=2 lossy=3 loss==4":      "1",
		"loss=tensor(0.125, device='cuda:0')":      "0.125",
		"{'loss': np.float32(7.5)}":                "7.5",
		"\x1b[1mloss\x1b[0m: \x1b[1;36m0.5\x1b[0m": "0.5",
		"loss=1 val_\x1b[1mloss=2":                 "1",
		"\b\bloss: 93.5%":                          "93.5",
		"loss=1,234.5":                             "1,234.5",
		"loss=0,125":                               "0",
		"loss=1,2,3":                               "1",
		"loss=1 loss=NaN":                          "NaN",
		"loss=-nan":                                "-nan",
		"loss=-Infinity":                           "-Infinity",
		"loss=1 loss=None loss=info loss=":         "1",
		"loss=1\ngpurun: job 1: train loss=2\n":    "1",
		"loss=1\n  File \"t.py\", line 3\n    loss = 0 / n\nZeroDivisionError\n": "1",
	} {
		if got := (Search{Name: "loss", Ignore: "gpurun: "}).Last([]byte(output)); got.Text != want {
			t.Errorf("%q: got %q, want %q", output, got.Text, want)
		}
	}
}

func TestADoubtfulValueHidesOlderOnesAndHasNoNumber(t *testing.T) {
	for _, text := range []string{"1.2k", "1.2.3", "00:12:30", "2026-01-02", "0x10", "1e", "--2"} {
		if got := (Search{Name: "x"}).Last([]byte("x=999 x=" + text + ", y=1")); got.Text != text || got.Finite() {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestParse(t *testing.T) {
	for text, want := range map[string]float64{"1e-3": 0.001, "010": 10, "-2.5": -2.5, "1,000": 1000} {
		if got, ok := Parse(text); !ok || got.Number != want || !got.Finite() {
			t.Errorf("%q: got %v, %v", text, got, ok)
		}
	}
	for _, text := range []string{"", "7b", "1 2", "small"} {
		if got, ok := Parse(text); ok {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func FuzzLast(f *testing.F) {
	f.Add([]byte("\x1b[1mloss=1e-3\r"))
	f.Fuzz(func(t *testing.T, output []byte) {
		if got := (Search{Name: "loss"}).Last(output); got.Finite() {
			if _, ok := Parse(got.Text); !ok {
				t.Errorf("%q is no number", got.Text)
			}
		}
	})
}
