package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os/user"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/pelletier/go-toml/v2"

	"gpurun/internal/text/display"
	"gpurun/internal/text/value"
)

// Exception is a [users.NAME] or [groups.NAME] table.
type Exception struct {
	Name  string // or a number
	Group bool
	Until time.Time // when it lapses; zero is never

	line     int
	settings map[string]any // as in the file: only those that are given count
}

// For is the policy as it holds for one user: their own table over those of
// their groups, a later one over an earlier, over the machine's. If there are
// tables it may ask a directory server, so it is not for use under the lock.
func (p Policy) For(uid int, now time.Time) Policy {
	exceptions := p.Exceptions
	p.Exceptions = nil
	for _, group := range []bool{true, false} {
		for _, e := range exceptions {
			if e.Group == group && (e.Until.IsZero() || now.Before(e.Until)) && e.covers(uid, now) {
				p = e.over(p)
			}
		}
	}
	if p.contradicts() {
		p.DefaultTime = p.MaxTime
	}
	return p
}

func (e Exception) over(p Policy) Policy {
	e.keys(&p).store("", e.settings, map[string]error{}) // the mistakes were named when it was read
	return p
}

func (e *Exception) keys(p *Policy) keys {
	known := p.limits()
	known["share"], known["until"] = p.setShare, e.setUntil
	return known
}

func (e Exception) covers(uid int, now time.Time) bool {
	if e.Group {
		return slices.Contains(groupsOf(uid, now), e.Name)
	}
	return e.Name == strconv.Itoa(uid) || e.Name == display.User(uid)
}

// Known reports whether the machine has the user or group.
func (e Exception) Known() bool {
	_, err := strconv.Atoi(e.Name)
	if err != nil && e.Group {
		_, err = user.LookupGroup(e.Name)
	} else if err != nil {
		_, err = user.Lookup(e.Name)
	}
	return err == nil
}

// A waiter reads the policy every few seconds, for each user in the queue.
var memberships sync.Map // uid to membership

type membership struct {
	groups []string
	asked  time.Time
}

// groupsOf lists the names and numbers of a user's groups.
func groupsOf(uid int, now time.Time) []string {
	if m, ok := memberships.Load(uid); ok && now.Sub(m.(membership).asked) < time.Minute {
		return m.(membership).groups
	}
	var gids, names []string
	if entry, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		gids, _ = entry.GroupIds() // then the machine's limits hold
	}
	for _, gid := range gids {
		if group, err := user.LookupGroupId(gid); err == nil {
			names = append(names, group.Name)
		}
	}
	groups := append(names, gids...)
	memberships.Store(uid, membership{groups, now})
	return groups
}

// tables reads all of [users] or of [groups].
func (p *Policy) tables(kind, text string) func(any) error {
	return func(raw any) error {
		errShape := fmt.Errorf("write [%s.NAME] on a line of its own, and the limits under it", kind)
		tables, ok := raw.(map[string]any)
		if !ok {
			return errShape
		}
		lines, mistakes := keyLines(text), tableMistakes{}
		for _, name := range slices.Sorted(maps.Keys(tables)) {
			table, title := kind+"."+name, kind+"."+display.Cut(display.Text(name), 60)
			e := Exception{Name: name, Group: kind == "groups", line: lineOf(lines, table)}
			e.settings, ok = tables[name].(map[string]any)
			if !ok {
				mistakes[table] = fmt.Errorf("%s: %w", title, errShape)
				continue
			}
			var alone Policy
			within := map[string]error{}
			e.keys(&alone).store("", e.settings, within)
			if alone.contradicts() {
				within["default_time"] = errors.New("default_time is over max_time; lower it, or raise max_time")
			}
			for key, err := range within {
				mistakes[table+"."+key] = fmt.Errorf("under [%s]: %w", title, err)
			}
			for part, raw := range e.settings {
				if _, isTable := raw.(map[string]any); isTable && e.keys(&alone)[part] == nil {
					mistakes[table+"."+part] = dottedName(kind, name+"."+part, raw)
				}
			}
			if len(within) == 0 {
				p.Exceptions = append(p.Exceptions, e)
			}
		}
		slices.SortStableFunc(p.Exceptions, func(a, b Exception) int { return cmp.Compare(a.line, b.line) })
		return mistakes
	}
}

// dottedName is the mistake of [users.jane.doe], which TOML takes for a table within a table.
func dottedName(kind, name string, raw any) error {
	table, _ := raw.(map[string]any)
	for _, part := range slices.Sorted(maps.Keys(table)) {
		if inner, isTable := table[part].(map[string]any); isTable {
			return dottedName(kind, name+"."+part, inner)
		}
	}
	return fmt.Errorf("a name with a dot needs quotes; write [%s.%q]", kind, display.Cut(name, 60))
}

func (p *Policy) setShare(raw any) error {
	share, _ := raw.(float64)
	if whole, ok := raw.(int64); ok {
		share = float64(whole)
	}
	if share >= 0.01 && share <= 100 {
		p.Share = share
		return nil
	}
	return errors.New("it must be a number from 0.01 to 100, without quotes; 1 is everybody's")
}

func (e *Exception) setUntil(raw any) error {
	switch when := raw.(type) {
	case toml.LocalDate: // that day is the last
		e.Until = when.AsTime(value.MachineZone()).AddDate(0, 0, 1)
	case toml.LocalDateTime:
		e.Until = when.AsTime(value.MachineZone())
	case time.Time:
		e.Until = when
	default:
		return errors.New("it must be a date without quotes, such as 2027-01-15")
	}
	return nil
}
