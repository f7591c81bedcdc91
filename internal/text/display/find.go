package display

import "strings"

// This file finds where the secrets are in a command. secret.go knows their names and shapes.

const (
	blanks   = " \t\r\n"
	wordEnds = blanks + ";&|<>()`"
)

// A span is the bytes of a text from one offset up to another.
type span struct{ from, to int }

// findInCommand gives the spans of each argument's secrets.
func findInCommand(args []string) [][]span {
	spans, previous := make([][]span, len(args)), ""
	for i, arg := range args {
		if secretAfter(previous, arg) {
			spans[i] = []span{{0, len(arg)}}
		} else {
			spans[i] = findInArg(previous, arg)
		}
		inList := takesSecrets(previous) && !strings.HasPrefix(arg, "-") && i+1 < len(args) &&
			!strings.HasPrefix(args[i+1], "-")
		if !inList {
			previous = arg
		}
	}
	return spans
}

func findInArg(previous, arg string) []span {
	// After -c or -lc comes a script, where a value ends with its word.
	script := len(previous) <= 5 && strings.HasPrefix(previous, "-") && strings.HasSuffix(previous, "c")
	if name, value, _ := strings.Cut(arg, "="); !script && nameLength(name) == len(name) && secretValue(name, value) {
		return []span{{len(name) + 1, len(arg)}}
	}
	return findInText(arg)
}

// findInText looks within a script, URL, header or piece of JSON.
func findInText(text string) (spans []span) {
	for at := 0; at < len(text); {
		end := at + nameLength(text[at:])
		if from, to := findSecret(text, at, end); from < to {
			spans, end = append(spans, span{from, to}), to
		}
		at = max(end, at+1)
	}
	return spans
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
	case name == "hooks.slack.com" && strings.HasPrefix(rest, "/"),
		name == "webhooks" && strings.HasSuffix(text[:start], "/api/"):
		return end + 1, until(text, end, wordEnds+`"'`)
	}
	separator := skip(text, skip(text, end, `\"'`), " \t")
	if separator < len(text) && (text[separator] == '=' || text[separator] == ':') {
		if !mayNameSecret(name) { // or a=b=c=... would be read to its end for each name
			return 0, 0
		}
		from, to = assignedValue(text, start, end, separator)
		if secretValue(name, text[from:to]) && !variable(text[from:to]) {
			return from, to
		}
		return 0, 0
	}
	from = skip(text, end, blanks+`\`)
	if from > end {
		to = wordEnd(text, from)
		if next := text[from:to]; secretAfter(name, next) && !variable(next) {
			if takesSecrets(name) {
				to = listEnd(text, to)
			}
			return from, to
		}
	}
	return 0, 0
}

// listEnd finds the end of the words that follow at, up to the next flag.
func listEnd(text string, at int) int {
	for {
		next := skip(text, at, " \t")
		end := wordEnd(text, next)
		if end == next || text[next] == '-' {
			return at
		}
		at = end
	}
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
	case header && strings.HasPrefix(text[from:], "["):
		return from, min(until(text, from, "]")+1, len(text))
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
