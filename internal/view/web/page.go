package web

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"strings"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// buildPage joins the three files into one document, and gives the policy under
// which a browser runs that script and that style and no other.
func buildPage(host string) (page, policy string) {
	page = strings.NewReplacer(
		"<style></style>", "<style>"+style+"</style>",
		"<script></script>", "<script>"+script+"</script>",
		"{host}", strings.NewReplacer("&", "&amp;", "<", "&lt;").Replace(host),
	).Replace(markup)
	return page, "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"require-trusted-types-for 'script'; style-src " + fingerprint(style) + "; script-src " + fingerprint(script)
}

func fingerprint(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
