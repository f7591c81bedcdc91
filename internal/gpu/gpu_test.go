package gpu_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"gpurun/internal/gpu"
	"gpurun/internal/test/testbed"
)

func TestMain(m *testing.M) {
	if gpu.IsProbe() {
		os.Exit(gpu.ServeProbe())
	}
	if len(os.Args) == 2 && os.Args[1] == "sample-once" {
		_, _ = new(gpu.Probe).Sample(testbed.Patience)
		return
	}
	testbed.Main(m)
}

// machine puts this process on the fake driver. It returns a function that
// appends to the scenario.
func machine(t *testing.T, scenario string) (add func(line string)) {
	t.Helper()
	bin, err := filepath.Abs("../../testdata/bin")
	must(t, err)
	path := filepath.Join(t.TempDir(), "gpus")
	t.Setenv("LD_LIBRARY_PATH", testbed.FakeDriver(t))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	t.Setenv("FAKE_GPUS", path)
	file, err := os.Create(path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	add = func(line string) {
		_, err := fmt.Fprintln(file, line)
		must(t, err)
	}
	add("log inits\n" + scenario)
	return add
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newProbe(t *testing.T) *gpu.Probe {
	p := new(gpu.Probe)
	t.Cleanup(p.Close)
	return p
}

func sample(t *testing.T, p *gpu.Probe) gpu.Sample {
	t.Helper()
	s, err := p.Sample(testbed.Patience)
	must(t, err)
	return s
}

// bothWays runs a test through the probe and through nvidia-smi, which must agree.
func bothWays(t *testing.T, name, scenario string, check func(*testing.T, gpu.Sample, error)) {
	t.Run(name+"/probe", func(t *testing.T) {
		machine(t, scenario)
		s, err := newProbe(t).Sample(testbed.Patience)
		check(t, s, err)
	})
	t.Run(name+"/nvidia-smi", func(t *testing.T) {
		machine(t, scenario)
		s, err := gpu.SampleSMI()
		check(t, s, err)
	})
}

// describe gives a card as "INDEX:MIG used/usable/total util ...", or its fault.
func describe(c gpu.Card) string {
	if c.Fault != "" {
		return fmt.Sprintf("%d:%d %s", c.Index, c.MIG, c.Fault)
	}
	return fmt.Sprintf("%d:%d %d/%d/%d %d%% %v", c.Index, c.MIG, c.UsedMiB, c.UsableMiB, c.TotalMiB, c.Utilization, c.Processes)
}

func wantCards(t *testing.T, s gpu.Sample, want ...string) {
	t.Helper()
	var got []string
	for _, c := range s.Cards {
		got = append(got, describe(c))
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestCards(t *testing.T) {
	for name, tc := range map[string]struct {
		scenario string
		want     []string
	}{
		"memory": {
			"cards 3 total=1000 reserved=90 used=10 util=7\ncard 1 memory=v1\ncard 2 memory=none util=none",
			[]string{"0:-1 10/910/1000 7% []", "1:-1 100/1000/1000 7% []", "2:-1 -1/-1/-1 -1% []"},
		},
		"processes": {
			`cards 2 total=1000
			process 0 11 100 ghost compute graphics
			process 0 12 none ghost
			process 0 13 30 ghost mps
			process 0,1 14 40 ghost graphics
			process 1 999999999 500 # not alive`,
			[]string{
				"0:-1 270/1000/1000 0% [{11 100 false} {12 -1 false} {13 30 false} {14 40 true}]",
				"1:-1 40/1000/1000 0% [{14 40 true}]",
			},
		},
		"faults": {
			"cards 7 total=10\ncard 6 reset=needed\ncard 0 lost\ncard 2 mode=prohibited\ncard 3 query-error=16\ncard " +
				"4 mig=on\ncard 5 error=4",
			[]string{
				"0:-1 the driver has lost it", "1:-1 0/10/10 0% []", "2:-1 its compute mode is prohibited",
				"3:-1 it needs a reset", "4:-1 MIG is on, with no instances", "5:-1 no permission to use it",
				"6:-1 it needs a reset",
			},
		},
		"mig": {
			"cards 2 total=1000\ncard 0:0 total=100\ncard 0:2 total=200\nprocess 0:2 11 50 ghost",
			[]string{"0:0 0/100/100 -1% []", "0:2 50/200/200 -1% [{11 50 false}]", "1:-1 0/1000/1000 0% []"},
		},
	} {
		bothWays(t, name, tc.scenario, func(t *testing.T, s gpu.Sample, err error) {
			must(t, err)
			wantCards(t, s, tc.want...)
		})
	}
}

func TestIdentityAndLinks(t *testing.T) {
	const scenario = `driver 570.1
		cards 7
		card 0 name="Big, fast" uuid=GPU-abc mode=exclusive persistent=off
		card 6:1 uuid=MIG-def
		link 0,1 nvlink
		link 0,2 switch
		link 0,3 switches
		link 0,4 bridge
		link 0,5 node`
	bothWays(t, "all", scenario, func(t *testing.T, s gpu.Sample, err error) {
		must(t, err)
		first, last := s.Cards[0], s.Cards[6]
		got := fmt.Sprintln(s.Driver, first.Name, first.UUID, first.Exclusive, first.Persistent, first.Links,
			last.Name, last.UUID, last.Exclusive, last.Persistent, last.Links)
		const want = "570.1 Big, fast GPU-abc true false [0 10 5 4 3 2 1] NVIDIA Fake MIG 1g.10gb MIG-def false true " +
			"[1 1 1 1 1 1 0]\n"
		if got != want {
			t.Errorf("got  %swant %s", got, want)
		}
	})
}

func TestOnlyAnAbsentDriverMeansNoGPUs(t *testing.T) {
	for _, tc := range []struct {
		scenario, says string
		noDriver       bool
	}{
		{"cards 0", "no NVIDIA driver: ", true},
		{"init-error 9", "no NVIDIA driver: ", true},
		{"init-error 18", "reboot", false},
		{"init-error 4", "ermission", false},
		{"init-error 999", "Unknown Error", false},
	} {
		bothWays(t, tc.scenario, "cards 1\n"+tc.scenario, func(t *testing.T, _ gpu.Sample, err error) {
			if err == nil || errors.Is(err, gpu.ErrNoDriver) != tc.noDriver || !strings.Contains(err.Error(), tc.says) {
				t.Errorf("got %v; want %q, with ErrNoDriver %v", err, tc.says, tc.noDriver)
			}
		})
	}
}

func TestInstalled(t *testing.T) {
	t.Run("with", func(t *testing.T) {
		machine(t, "cards 1")
		if !gpu.Installed() {
			t.Error("the fake driver was not found")
		}
	})
	t.Run("without", func(t *testing.T) {
		if gpu.Installed() {
			t.Skip("this machine has a driver")
		}
		if _, err := newProbe(t).Sample(testbed.Patience); !errors.Is(err, gpu.ErrNoDriver) {
			t.Errorf("got %v, want ErrNoDriver", err)
		}
	})
}

func BenchmarkInstalled(b *testing.B) {
	for b.Loop() {
		gpu.Installed()
	}
}
