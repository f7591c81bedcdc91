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
		case "pad", "eos", "bos", "unk", "sep", "cls", "mask", "stop", "start", "end", "special", "placeholder", "initializer", "max", "min", "per":
			return false
		}
		return true
	case "key":
		switch before {
		case "api", "access", "secret", "private", "auth", "account", "app", "license", "master", "encryption", "signing", "wandb", "openai", "anthropic", "hf":
			return true
		}
		return before != "" && name == strings.ToUpper(name) // as in COMET_KEY
	case "pass":
		return before == "" || name == strings.ToUpper(name) || before == "db" // not --forward-pass
	case "pwd", "pat":
		return before != ""
	case "auth", "authorization", "cookie", "credential", "credentials", "signature", "webhook":
		return true
	case "url":
		return before == "webhook"
	}
	for _, ending := range [...]string{"token", "secret", "password", "passwd", "passphrase", "apikey", "accesskey", "secretkey", "sshpass"} {
		if strings.HasSuffix(last, ending) { // as in PGPASSWORD
			return true
		}
	}
	return false
}

// cutLastWord splits at the last of "-_." or before the last capital of
// camelCase. The word is in lower case.
func cutLastWord(name string) (rest, word string) {
	name = strings.TrimRight(name, "-_.")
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
	_, last := cutLastWord(name)
	return secretName(name) || (last == "key" || last == "sig") && longestRun(value) >= 20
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
	for _, prefix := range [...]string{"ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "xapp-", "nvapi-", "wandb_v1_", "sk-ant-", "sk-proj-", "AIza", "eyJ"} {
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
		if run++; !alphanumeric(s[i]) {
			run = 0
		}
		longest = max(longest, run)
	}
	return longest
}
