package display

import (
	"slices"
	"strings"
)

// Masked stands for a secret.
const Masked = "***"

const maxMaskBytes = 1024

// Secrets are values that are masked in one place, and so must be in every other.
type Secrets []string

// SecretsIn finds the values in a command that look like secrets. It goes by names
// and shapes, so a secret that has neither stays visible.
func SecretsIn(args ...string) (s Secrets) {
	for i, spans := range findInCommand(args) {
		s = s.withSpans(args[i], spans)
	}
	return s
}

// SecretsInText is SecretsIn for a name or a path.
func SecretsInText(text string) Secrets { return Secrets{}.withSpans(text, findInText(text)) }

func (s Secrets) withSpans(text string, spans []span) Secrets {
	for _, at := range spans {
		s = s.With(text[at.from:at.to])
	}
	return s
}

// With adds the values that are new. It leaves s as it is.
func (s Secrets) With(values ...string) Secrets {
	s = slices.Clip(s)
	for _, value := range values {
		if !alreadyMasked(value) && !slices.Contains(s, value) {
			s = append(s, value)
		}
	}
	return s
}

// alreadyMasked is true of *** and, for the second of a sweep's secret values, ***#2.
func alreadyMasked(value string) bool { return strings.TrimRight(value, "#0123456789") == Masked }

// Mask is Secrets.Mask for a command that stands alone.
func Mask(args []string) []string { return Secrets{}.Mask(args) }

// Mask gives the copy of a command that other users may see. These secrets and its
// own are replaced by ***, and the whole is valid UTF-8 of about 1 KiB at most, ending
// in … if it was cut.
func (s Secrets) Mask(args []string) []string {
	spans := findInCommand(args)
	for i, arg := range args {
		s = s.withSpans(arg, spans[i])
	}
	var shown []string
	room, forms := maxMaskBytes, s.forms()
	for i, arg := range args {
		if room <= 0 {
			return append(shown, ellipsis)
		}
		text := strings.ToValidUTF8(cover(arg, append(spans[i], occurrences(arg, forms)...)), "\ufffd")
		shown = append(shown, Clip(text, room))
		if len(text) > room {
			break
		}
		room -= len(text) + 1
	}
	return shown
}

// MaskText masks these secrets, and its own, in a name or a path.
func (s Secrets) MaskText(text string) string {
	spans := findInText(text)
	return cover(text, append(spans, occurrences(text, s.withSpans(text, spans).forms())...))
}

// Hide masks only these secrets. It is for a sentence, where "token: not found" holds none.
func (s Secrets) Hide(text string) string { return cover(text, occurrences(text, s.forms())) }

// A secret of distinctBytes is taken for itself even within a word, and a shorter one only as a word.
const distinctBytes = 8

// Contains reports whether part is too much of some secret to be there by chance.
func (s Secrets) Contains(part string) bool {
	return len(part) >= distinctBytes && slices.ContainsFunc(s, func(secret string) bool {
		return strings.Contains(secret, part)
	})
}

// forms lists what to look for: each secret as it is, quoted and escaped, and the long parts
// of one such as "Basic abc" or "abc,def".
func (s Secrets) forms() (forms []string) {
	for _, secret := range s {
		secret = strings.Trim(secret, `"'`)
		if commonplace(secret) {
			continue
		}
		forms = append(forms, secret, Text(secret), strings.ReplaceAll(secret, "'", `'\''`))
		separator := func(r rune) bool { return strings.ContainsRune(blanks+`,:"'[]`, r) }
		for part := range strings.FieldsFuncSeq(secret, separator) {
			if len(part) >= distinctBytes {
				forms = append(forms, part)
			}
		}
	}
	slices.Sort(forms)
	return slices.Compact(forms)
}

// commonplace reports whether a value is likely to stand elsewhere by chance. To mask
// every 1 after --api-key 1 would garble the command, and give the value away too.
func commonplace(value string) bool {
	switch strings.ToLower(value) {
	case "true", "false", "none", "null", "auto":
		return true
	}
	return len(value) < 4 || smallNumber(value)
}

func smallNumber(value string) bool {
	return len(value) < 6 && strings.Trim(value, "0123456789.-e") == ""
}

func occurrences(text string, forms []string) (spans []span) {
	for _, form := range forms {
		for start := 0; ; {
			offset := strings.Index(text[start:], form)
			if offset < 0 {
				break
			}
			from, to := start+offset, start+offset+len(form)
			inWord := from > 0 && alphanumeric(text[from-1]) || to < len(text) && alphanumeric(text[to])
			if len(form) >= distinctBytes || !inWord {
				spans = append(spans, span{from, to})
			}
			start = to
		}
	}
	return spans
}

// cover replaces the spans, and those that overlap as one.
func cover(text string, spans []span) string {
	if len(spans) == 0 {
		return text
	}
	slices.SortFunc(spans, func(a, b span) int { return a.from - b.from })
	var out strings.Builder
	copied := 0
	for _, at := range spans {
		if alreadyMasked(text[at.from:at.to]) {
			continue
		}
		if at.from >= copied {
			out.WriteString(text[copied:at.from] + Masked)
		}
		copied = max(copied, at.to)
	}
	return out.String() + text[copied:]
}
