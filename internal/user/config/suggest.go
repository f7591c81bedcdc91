package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
)

// unknown explains a key that is not known, with the one that was probably meant.
func (known keys) unknown(key string) error {
	names := slices.Sorted(maps.Keys(known))
	if len(key) > 60 || strings.Contains(key, "/") { // it may be a webhook's URL
		return fmt.Errorf("unknown key; the keys are %s", strings.Join(names, ", "))
	}
	_, typed := splitKey(strings.ToLower(key))
	meant, least := "", max(1, len(typed)/3)+1
	for _, name := range names {
		table, member := splitKey(name)
		if edits := smetrics.WagnerFischer(typed, member, 1, 1, 1); edits < least {
			meant, least = member, edits
			if table != "" {
				meant += " under [" + table + "]"
			} else if strings.Contains(key, ".") {
				meant += ", above the first [table]"
			}
		}
		if edits := smetrics.WagnerFischer(typed, table, 1, 1, 1); table != "" && edits < least {
			meant, least = "["+table+"]", edits
		}
	}
	if meant == "" {
		return fmt.Errorf("unknown key %q; the keys are %s", key, strings.Join(names, ", "))
	}
	return fmt.Errorf("unknown key %q; did you mean %s?", key, meant)
}

func splitKey(key string) (table, member string) {
	if table, member, found := strings.Cut(key, "."); found {
		return table, member
	}
	return "", key
}
