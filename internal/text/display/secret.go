package display

import "strings"

// secretName reports whether a flag, variable, header or field of this name
// holds a secret. The last word decides, so --max-tokens, --tokenizer and
// --key-dim do not.
func secretName(name string) bool {
	rest, last := cutLastWord(name)
	_, before := cutLastWord(rest)
	switch before {
	case "no", "skip", "disable":
		return false
	}
	switch last {
	case "token":
		switch before {
		case "pad", "eos", "bos", "unk", "sep", "cls", "mask", "stop", "start", "end", "special", "placeholder",
			"initializer", "max", "min", "per":
			return false
		}
		return true
	case "key":
		switch before {
		case "api", "access", "secret", "private", "auth", "account", "app", "license", "master", "encryption",
			"signing", "wandb", "openai", "anthropic", "hf":
			return true
		}
		return before != "" && name == strings.ToUpper(name) // as in COMET_KEY
	case "tokens", "keys":
		return secretPair(before, last)
	case "secrets", "passwords", "apikeys":
		return true
	case "pass":
		return before == "" || name == strings.ToUpper(name) || before == "db" // not --forward-pass
	case "pwd", "pat":
		return before != ""
	case "auth", "authorization", "cookie", "credential", "credentials", "signature", "webhook":
		return true
	case "url":
		return before == "webhook"
	}
	for _, ending := range [...]string{
		"token", "secret", "password", "passwd", "passphrase", "apikey", "accesskey", "secretkey", "sshpass",
	} {
		if strings.HasSuffix(last, ending) { // as in PGPASSWORD
			return true
		}
	}
	return false
}

// secretPair reports whether two words name a secret wherever in a name they stand.
func secretPair(first, second string) bool {
	switch strings.TrimSuffix(second, "s") {
	case "password", "passwd", "passphrase", "apikey":
		return true
	case "secret":
		return first == "client" || first == "api" || first == "app"
	case "token", "key":
		switch first {
		case "api", "access", "auth", "secret", "private", "bearer", "refresh", "license", "hf", "hub", "github",
			"wandb", "openai", "anthropic":
			return true
		}
	}
	return false
}

// qualifiedSecretName reports whether a name is a secret's, followed by words that say
// which one: --hf-token-write or API_KEY_2, but not --api-key-file.
func qualifiedSecretName(name string) bool {
	rest, last := cutLastWord(name)
	switch last {
	case "file", "files", "path", "dir", "env", "var", "name", "id", "type", "header", "url", "stdin", "from", "source",
		"mode", "method":
		return false
	case "read", "write", "ro", "rw", "admin", "prod", "backup", "value":
		if secretName(rest) {
			return true
		}
	}
	if stem := strings.TrimRight(name, "0123456789"); stem != name && secretName(stem) {
		return true
	}
	for range 3 { // words that may follow it
		earlier, word := cutLastWord(rest)
		_, before := cutLastWord(earlier)
		if secretPair(before, word) {
			return true
		}
		rest = earlier
	}
	return false
}

// takesSecrets reports whether a flag may be followed by several, as --api-keys may.
func takesSecrets(flag string) bool {
	return strings.HasPrefix(flag, "-") && strings.HasSuffix(flag, "s") && !strings.HasSuffix(flag, "ss") &&
		!strings.HasSuffix(flag, "credentials") && secretName(flag)
}

// cutLastWord splits at the last of "-_." or before the last capital of
// camelCase. The word is in lower case.
func cutLastWord(name string) (rest, word string) {
	for name != "" && !alphanumeric(name[len(name)-1]) {
		name = name[:len(name)-1]
	}
	start := len(name)
	for start > 0 && alphanumeric(name[start-1]) {
		start--
		if start > 0 && 'A' <= name[start] && name[start] <= 'Z' && name[start-1] >= 'a' {
			break
		}
	}
	return name[:start], strings.ToLower(name[start:])
}

// secretValue reports whether value is a secret, given the name it is assigned to.
func secretValue(name, value string) bool {
	if value == "" {
		return false
	}
	// --api-key-retries 3 is about a secret, and holds none.
	return secretName(name) || vagueName(name) && longestRun(value) >= 20 ||
		!commonplace(value) && qualifiedSecretName(name)
}

// mayNameSecret reports whether secretValue is true of the name with some value.
func mayNameSecret(name string) bool {
	return secretName(name) || vagueName(name) || qualifiedSecretName(name)
}

// vagueName reports whether only the value can tell if a name is a secret's.
func vagueName(name string) bool {
	_, last := cutLastWord(name)
	return last == "key" || last == "keys" || last == "sig"
}

// secretAfter reports whether the word next is a secret, given the word before it.
func secretAfter(word, next string) bool {
	switch {
	case strings.HasPrefix(next, "--"): // word was a switch
		return false
	case word == "-u", word == "--user": // curl's name:password, but not Docker's uid:gid
		_, password, _ := strings.Cut(next, ":")
		return strings.Trim(password, "0123456789") != "" && !strings.Contains(next, " ")
	case word == "login": // wandb login KEY
		return longestRun(next) >= 32
	case strings.EqualFold(word, "bearer"):
		return next != ""
	}
	return strings.HasPrefix(word, "-") && nameLength(word) == len(word) && secretValue(word, next)
}

// knownToken reports whether word has the shape of a well-known service's token.
func knownToken(word string) bool {
	if len(word) < 20 {
		return false
	}
	for _, prefix := range [...]string{
		"ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "xapp-", "nvapi-",
		"wandb_v1_", "sk-ant-", "sk-proj-", "AIza", "eyJ",
	} {
		if strings.HasPrefix(word, prefix) {
			return true
		}
	}
	// These also start ordinary names, such as hf_model_checkpoint_dir.
	for _, prefix := range [...]string{"hf_", "sk-", "sk_", "gsk_", "r8_", "npm_", "pypi-", "AKIA", "ASIA"} {
		if strings.HasPrefix(word, prefix) {
			return longestRun(word) >= 20
		}
	}
	return false
}

// longestRun counts the most letters and digits that stand together in s.
func longestRun(s string) int {
	longest, run := 0, 0
	for i := range len(s) {
		run++
		if !alphanumeric(s[i]) {
			run = 0
		}
		longest = max(longest, run)
	}
	return longest
}
