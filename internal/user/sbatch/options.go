package sbatch

import (
	"slices"
	"strings"
)

// An option is one of sbatch's, under its long name. A word that is no option has only a value.
type option struct{ name, value string }

func (o option) String() string {
	switch {
	case o.name == "":
		return o.value
	case o.value == "":
		return "--" + o.name
	}
	return "--" + o.name + "=" + o.value
}

const (
	shortOptions = "A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency " +
		"e:error F:nodefile G:gpus i:input J:job-name L:licenses M:clusters m:distribution N:nodes n:ntasks o:output " +
		"p:partition q:qos S:core-spec t:time w:nodelist x:exclude"
	shortSwitches = "H:hold k:no-kill O:overcommit Q:quiet s:oversubscribe v:verbose W:wait"
	// These take a value, and are known in short forms such as --out too.
	longOptions = "array begin chdir cpus-per-gpu cpus-per-task dependency error gpus gpus-per-node gpus-per-task gres input " +
		"job-name mem mem-per-cpu mem-per-gpu nodes ntasks ntasks-per-node output partition time"
)

// readOptions reads words as getopt_long does. Of two options with one name, the last counts.
func readOptions(words []string) (options []option) {
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		var o option
		wantsValue := false
		switch {
		case strings.EqualFold(word, "hetjob") || strings.EqualFold(word, "packjob"):
			return append(options, option{value: word}) // the rest is another job's
		case strings.HasPrefix(word, "--") && len(word) > 2:
			name, value, attached := strings.Cut(word[2:], "=")
			long, known := complete(name)
			o = option{long, value}
			wantsValue = !attached && len(words) > 0 && (known || !strings.HasPrefix(words[0], "-") && words[0] != "hetjob")
		case longName(shortOptions, word) != "":
			o = option{longName(shortOptions, word), word[2:]}
			wantsValue = o.value == "" && len(words) > 0
		case longName(shortSwitches, word) != "":
			o.name = longName(shortSwitches, word)
			if len(word) > 2 {
				words = slices.Insert(words, 0, "-"+word[2:])
			}
		default:
			o.value = word
		}
		if wantsValue {
			o.value, words = words[0], words[1:]
		}
		options = slices.DeleteFunc(options, func(earlier option) bool { return earlier.name == o.name })
		options = append(options, o)
	}
	return options
}

func longName(table, word string) string {
	for entry := range strings.FieldsSeq(table) {
		if strings.HasPrefix(word, "-"+entry[:1]) {
			return entry[2:]
		}
	}
	return ""
}

func complete(name string) (long string, known bool) {
	matches := slices.DeleteFunc(strings.Fields(longOptions), func(long string) bool { return !strings.HasPrefix(long, name) })
	switch {
	case slices.Contains(matches, name):
		return name, true
	case len(matches) == 1:
		return matches[0], true
	}
	return name, false
}
