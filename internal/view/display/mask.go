package display

import (
	"strings"
)

const (
	masked       = "***"
	maxMaskBytes = 1024
	blanks       = " \t\r\n"
	wordEnds     = blanks + ";&|<>()`"
)

// Mask gives the copy of a command that other users may see: values that look
// like secrets are replaced by ***, and the whole is valid UTF-8 of about 1 KiB
// at most, ending in … if it was cut. It goes by names and shapes, so a secret
// that has neither stays visible.
func Mask(args []string) []string {
	var shown []string
	room, previous := maxMaskBytes, ""
	for _, arg := range args {
		text := strings.ToValidUTF8(maskArg(previous, arg), "\ufffd")
		if room <= 0 {
			return append(shown, ellipsis)
		}
		if shown = append(shown, Clip(text, room)); len(text) > room {
			break
		}
		room, previous = room-len(text)-1, arg
	}
	return shown
}

func maskArg(previous, arg string) string {
	if secretAfter(previous, arg) {
		return masked
	}
	// After -c or -lc comes a script, where a value ends with its word.
	script := len(previous) <= 5 && strings.HasPrefix(previous, "-") && strings.HasSuffix(previous, "c")
	if name, value, _ := strings.Cut(arg, "="); !script && nameLength(name) == len(name) && secretValue(name, value) {
		return name + "=" + masked
	}
	return maskText(arg)
}

// maskText masks within a script, URL, header or piece of JSON.
func maskText(text string) string {
	var out strings.Builder
	copied := 0
	for at := 0; at < len(text); {
		if out.Len()+at-copied > maxMaskBytes {
			return out.String() + text[copied:at] + ellipsis // Mask cuts before this
		}
		end := at + nameLength(text[at:])
		if from, to := findSecret(text, at, end); from < to {
			out.WriteString(text[copied:from])
			out.WriteString(masked)
			copied, end = to, to
		}
		at = max(end, at+1)
	}
	return out.String() + text[copied:]
}

// nameLength counts the bytes at the start of s that could be a name or a token.
func nameLength(s string) int {
	for i := range len(s) {
		if !alphanumeric(s[i]) && s[i] != '_' && s[i] != '-' && s[i] != '.' {
			return i
		}
	}
	return len(s)
}

// findSecret gives the span of the secret that the name text[start:end] is or
// introduces, or an empty span.
func findSecret(text string, start, end int) (from, to int) {
	name, rest := text[start:end], text[end:]
	switch {
	case name == "":
		return 0, 0
	case knownToken(name):
		return start, end
	case strings.HasPrefix(rest, "://"):
		return urlPassword(text, end+len("://"))
	case name == "hooks.slack.com" && strings.HasPrefix(rest, "/"), name == "webhooks" && strings.HasSuffix(text[:start], "/api/"):
		return end + 1, until(text, end, wordEnds+`"'`)
	}
	separator := skip(text, skip(text, end, `\"'`), " \t")
	if separator < len(text) && (text[separator] == '=' || text[separator] == ':') {
		from, to = assignedValue(text, start, end, separator)
		if secretValue(name, text[from:to]) && !variable(text[from:to]) {
			return from, to
		}
		return 0, 0
	}
	if from = skip(text, end, blanks+`\`); from > end {
		to = wordEnd(text, from)
		if next := text[from:to]; secretAfter(name, next) && !variable(next) {
			return from, to
		}
	}
	return 0, 0
}

// assignedValue gives the span of the value in NAME=VALUE, "NAME": VALUE and the like.
func assignedValue(text string, start, end, separator int) (from, to int) {
	from = separator + 1
	header := text[separator] == ':'
	if header || separator > end { // in a shell, NAME= is followed by a command
		from = skip(text, from, " \t")
	}
	switch {
	case separator == end && start > 0 && quote(text[start-1]) && (from == len(text) || !quote(text[from])):
		return from, until(text, from, text[start-1:start]) // 'NAME=a b'
	case separator == end && start == 0 && header:
		return from, until(text, from, "\n") // Authorization: Basic abc
	case header && from < len(text) && quote(text[from]):
		return from, quoteEnd(text, from)
	}
	return from, wordEnd(text, from)
}

// urlPassword gives the span of the password in the user:password@host at start.
func urlPassword(text string, start int) (from, to int) {
	authority := text[start:until(text, start, blanks+`/"'`)]
	at := strings.LastIndexByte(authority, '@')
	if at < 0 {
		return 0, 0
	}
	user, _, found := strings.Cut(authority[:at], ":")
	switch {
	case longestRun(user) >= 20 || knownToken(user): // a token in the user's place
		return start, start + at
	case found:
		return start + len(user) + 1, start + at
	}
	return 0, 0
}

// wordEnd finds the end of the shell word at start. A quote that is never
// closed is taken to belong to the text around the word, unless it opens it.
func wordEnd(text string, start int) int {
	at := start
	for at < len(text) && strings.IndexByte(wordEnds, text[at]) < 0 {
		switch c := text[at]; {
		case c == '\\':
			at = min(at+2, len(text))
		case !quote(c):
			at++
		case at > start && strings.IndexByte(text[at+1:], c) < 0:
			return at
		default:
			at = quoteEnd(text, at)
		}
	}
	return at
}

// quoteEnd finds the end of the quoted string that opens at start.
func quoteEnd(text string, start int) int {
	for at := start + 1; at < len(text); at++ {
		if text[at] == text[start] {
			return at + 1
		}
		if text[at] == '\\' && text[start] == '"' {
			at++
		}
	}
	return len(text)
}

// variable reports whether a word of a script is only $NAME, which gives nothing away.
func variable(word string) bool {
	name, found := strings.CutPrefix(strings.Trim(word, `"`), "$")
	return found && strings.Trim(name, "{}_ABCDEFGHIJKLMNOPQRSTUVWXYZ") == ""
}

func quote(c byte) bool { return c == '"' || c == '\'' }

func skip(text string, at int, set string) int {
	return len(text) - len(strings.TrimLeft(text[at:], set))
}

func until(text string, at int, set string) int {
	if length := strings.IndexAny(text[at:], set); length >= 0 {
		return at + length
	}
	return len(text)
}
