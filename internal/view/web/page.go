package web

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"html"
	"strings"
	"time"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed script
	scripts embed.FS
)

// scriptNames is in the order in which they run.
const scriptNames = "state dom clock words present forecast timeline results sweep usage updates reader"

// buildPage joins the files into one document, and gives the policy under
// which a browser runs that script and that style and no other.
func buildPage(host string) (page, policy string) {
	script := `"use strict";`
	for name := range strings.FieldsSeq(scriptNames) {
		text, _ := scripts.ReadFile("script/" + name + ".js") // it is in the binary
		script += "\n" + string(text)
	}
	page = strings.NewReplacer(
		"<style></style>", "<style>"+style+"</style>",
		"<script></script>", "<script>"+script+"</script>",
		"{host}", html.EscapeString(host),
	).Replace(markup)
	return page, "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; " +
		"frame-ancestors 'none'; require-trusted-types-for 'script'; " +
		"style-src " + fingerprint(style) + "; script-src " + fingerprint(script)
}

func fingerprint(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// A zone is the machine's offset from UTC, from some time on.
type zone struct {
	FromMs   int64  `json:"from"`
	OffsetMs int    `json:"offset_ms"`
	Name     string `json:"name"`
}

// withZones tells the page of the machine's clock in the years around now. A name such as
// Europe/Berlin would not do: the machine may have none, and the browser may have other rules.
func withZones(page string, now time.Time) string {
	var zones []zone
	for at := now.AddDate(-1, 0, 0); !at.IsZero() && at.Before(now.AddDate(3, 0, 0)); {
		name, offset := at.Zone()
		zones = append(zones, zone{FromMs: at.UnixMilli(), OffsetMs: 1000 * offset, Name: name})
		_, end := at.ZoneBounds()
		if !end.IsZero() && !end.After(at) {
			end = at.Add(24 * time.Hour) // ZoneBounds stalls on the last day of a leap year
		}
		at = end
	}
	text, _ := json.Marshal(zones) // plain numbers and text
	return strings.Replace(page, `"{zones}"`, `"`+html.EscapeString(string(text))+`"`, 1)
}
