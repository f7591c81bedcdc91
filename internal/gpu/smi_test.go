package gpu

import (
	"fmt"
	"testing"
)

const (
	cardsText = "0, GPU-a, 535.1, 40960, [Insufficient Permissions], [Insufficient Permissions], [N/A], Default, " +
		"Enabled, A100\n" +
		"Unable to determine the device handle for GPU 0000:3B:00.0: Unknown Error\n" +
		"2, GPU-c, 535.1, 100, 4, 90, 3, Default, Disabled, T4\r\n"
	listText = "GPU 0: A100 (UUID: GPU-a)\n  MIG 3g.20gb     Device  0: (UUID: MIG-x)\n  MIG 3g.20gb     Device  " +
		"1: (UUID: MIG-y)\n"
	screenText = `
| GPU  Name                 Persistence-M | Bus-Id        Disp.A | Volatile Uncorr. ECC |
|   0  NVIDIA A100-SXM4-40GB          On  | 00000000:07:00.0 Off |                   On |
| N/A   31C    P0              48W / 400W |                  N/A |     N/A      Default |
|                                         |                      |              Enabled |
| MIG devices:                                                                          |
|  0    1   0   0  |              37MiB / 19968MiB  | 42      0 |  3   0    2    0    0 |
|                  |               0MiB / 32767MiB  |           |                       |
|  0    2   0   1  |             900MiB / 19968MiB  | 42      0 |  3   0    2    0    0 |
| Processes:                                                                            |
|    0    2    0        501      C   python train.py                             860MiB |
|    0   N/A  N/A       503      C   hidden                                         N/A |
|    2                 502      G   /usr/lib/xorg/Xorg                            4MiB |
`
)

func parseAll(cardsText, list, shown, topology string) []Card {
	cards, screen := parseCards(cardsText).Cards, parseScreen(shown)
	addLinks(cards, topology)
	cards = splitMIG(cards, screen.migCards, list)
	screen.addTo(cards)
	return cards
}

func TestProcessInNoKnownInstanceCountsOnEveryInstance(t *testing.T) {
	var got string
	for _, c := range parseAll(cardsText, listText, screenText, "") {
		got += fmt.Sprintln(c.Index, c.MIG, c.UUID, c.UsedMiB, c.UsableMiB, c.Processes, c.Fault != "")
	}
	const want = `0 0 MIG-x 37 19968 [{503 -1 false}] false
0 1 MIG-y 900 19968 [{501 860 false} {503 -1 false}] false
1 -1  -1 -1 [] true
2 -1 GPU-c 4 94 [{502 4 true}] false
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestOnlyAFanMayShowAnError(t *testing.T) {
	for health, fault := range map[string]string{
		"ERR!   31C    P0": "", "ERR!  ERR! ERR!": faultReset, " N/A   31C  ERR!": faultReset,
	} {
		shown := "|   2  Tesla T4  On | 00000000:07:00.0 Off | 0 |\n|" + health +
			"  9W / 70W | 4MiB / 100MiB | N/A  Default |\n"
		if got := parseAll(cardsText, "", shown, "")[2].Fault; got != fault {
			t.Errorf("%s: the fault is %q, want %q", health, got, fault)
		}
	}
}

func FuzzSMI(f *testing.F) {
	f.Add(cardsText, listText, screenText, "GPU0\t X \tNV4\tSYS\t0-15\n")
	f.Add("Unable to determine the device handle for GPU1: 0000:3B:00.0: GPU is lost", "", "", "")
	f.Fuzz(func(t *testing.T, cards, list, shown, topology string) {
		for _, c := range parseAll(cards, list, shown, topology) {
			if c.Fault == "" && c.UUID == "" || c.Index < 0 || c.Index >= len(c.Links) ||
				min(c.TotalMiB, c.UsableMiB, c.UsedMiB, c.Utilization) < Unknown {
				t.Errorf("impossible card %+v", c)
			}
		}
	})
}
