package metrics

import (
	"fmt"
	"strconv"
	"strings"

	"gpurun/internal/text/display"
)

// ContentType names the format for HTTP.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

type label struct{ name, value string }

type page struct {
	strings.Builder
	metric string // which the next samples belong to
}

func (p *page) gauge(name, help string) {
	p.metric = "gpurun_" + name
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %[1]s gauge\n", p.metric, help)
}

func (p *page) sample(value float64, labels ...label) {
	pairs := make([]string, len(labels))
	for i, l := range labels {
		// Text leaves no newline or invalid byte, and nothing that a terminal would obey.
		escaped := strings.ReplaceAll(strings.ReplaceAll(display.Text(l.value), `\`, `\\`), `"`, `\"`)
		pairs[i] = l.name + `="` + escaped + `"`
	}
	series := p.metric
	if len(pairs) > 0 {
		series += "{" + strings.Join(pairs, ",") + "}"
	}
	fmt.Fprintln(p, series, strconv.FormatFloat(value, 'f', -1, 64))
}
