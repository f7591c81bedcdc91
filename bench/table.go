package main

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

// The tools' places among a line's figures.
const (
	ours = iota
	flock
	spooler
)

// A line is one line of the table.
type line struct {
	label   string
	unit    string
	figures []float64 // by tool; NaN or left out where there is none
	against string    // what gpurun's figure is divided by, if anything
	base    float64
	target  float64 // the most that the ratio, or else the figure, may be; 0 for none
}

const layout = "%-46s %10s %10s %10s  %-17s %-12s %s"

func printCells(cells ...any) { fmt.Println(strings.TrimRight(fmt.Sprintf(layout, cells...), " ")) }

func printHeading() {
	load, _ := os.ReadFile("/proc/loadavg")
	lastMinute, _, _ := strings.Cut(string(load), " ")
	fmt.Printf("%d cores, load average %s\n\n", runtime.NumCPU(), lastMinute)
	printCells("", "gpurun", "flock", "tsp", "ratio", "target", "met")
}

func printFailure(name string) { printCells(name, "failed", "", "", "", "", "") }

func (b *bench) print(l line) {
	cells := []any{l.label, "-", "-", "-"}
	for i, figure := range l.figures {
		if !math.IsNaN(figure) {
			cells[1+i] = number(figure) + " " + l.unit
		}
	}
	judged, unit, ratio, target, met := l.figures[ours], " "+l.unit, "", "", ""
	if l.against != "" {
		judged, unit = judged/l.base, "x"
		ratio = fmt.Sprintf("%.2fx %s", judged, l.against)
	}
	if l.target > 0 {
		target = fmt.Sprintf("<= %g%s", l.target, unit)
		switch {
		case b.quick:
			met = "-"
		case judged <= l.target:
			met = "yes"
		default:
			met = "NO"
		}
	}
	printCells(append(cells, ratio, target, met)...)
}

func number(x float64) string {
	if x >= 100 {
		return fmt.Sprintf("%.0f", x)
	}
	return fmt.Sprintf("%.2f", x)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// medians times the entrants in turn, after one round that warms them up, and
// returns each one's median in milliseconds. Each turn follows a rest, so that
// nobody pays for what the one before left to do.
func medians[E any](rounds int, rest time.Duration, entrants []E, measure func(E) (time.Duration, error)) ([]float64, error) {
	samples := make([][]float64, len(entrants))
	for round := range rounds + 1 {
		for turn := range entrants {
			i := (round + turn) % len(entrants)
			time.Sleep(rest)
			took, err := measure(entrants[i])
			if err != nil {
				return nil, err
			}
			if round > 0 {
				samples[i] = append(samples[i], milliseconds(took))
			}
		}
	}
	middles := make([]float64, len(samples))
	for i, s := range samples {
		slices.Sort(s)
		middles[i] = (s[(len(s)-1)/2] + s[len(s)/2]) / 2
	}
	return middles, nil
}

// A trial is an entrant that knows how to time itself.
type trial func() (time.Duration, error)

func (t trial) measure() (time.Duration, error) { return t() }
