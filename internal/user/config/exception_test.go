package config

import (
	"testing"
	"time"

	"gpurun/internal/text/value"
)

func TestOwnTableOverGroupsOverTheMachine(t *testing.T) {
	policy, err := LoadPolicy(write(t, `max_gpus_per_user = 2
default_time = "2h"
max_grace = "10m"
idle_reclaim = "1h"
[users.root]
max_gpus_per_user = 8
share = 2
idle_reclaim = 0
until = 2027-01-15
[groups.root]
max_gpus_per_user = 3
max_time = "5h"
[groups.0]
max_time = "1h"
[users.4242]
share = 0.5
`))
	must(t, err)
	lastDay := time.Date(2027, 1, 15, 23, 59, 0, 0, value.MachineZone())
	type terms struct {
		gpus                        int
		share                       float64
		usual, most, grace, reclaim time.Duration
	}
	for _, c := range []struct {
		uid  int
		now  time.Time
		want terms
	}{
		{0, lastDay, terms{8, 2, time.Hour, time.Hour, 10 * time.Minute, 0}},
		{0, lastDay.Add(time.Minute), terms{3, 0, time.Hour, time.Hour, 10 * time.Minute, time.Hour}},
		{4242, lastDay, terms{2, 0.5, 2 * time.Hour, 0, 10 * time.Minute, time.Hour}},
		{4243, lastDay, terms{2, 0, 2 * time.Hour, 0, 10 * time.Minute, time.Hour}},
	} {
		p := policy.For(c.uid, c.now)
		if got := (terms{p.MaxGPUsPerUser, p.Share, p.DefaultTime, p.MaxTime, p.MaxGrace, p.IdleReclaim}); got != c.want {
			t.Errorf("uid %d at %v: got %v, want %v", c.uid, c.now, got, c.want)
		}
	}
}

func TestMistakesInAnException(t *testing.T) {
	for text, want := range map[string]string{
		"[users.\"a.b\"]\nshar = 2":           `line 2: under [users.a.b]: unknown key "shar"; did you mean share?`,
		"[users.a]\ngpus = \"0\"":             `line 2: under [users.a]: unknown key "gpus"`,
		"[groups.a]\nshare = nan":             "line 2: under [groups.a]: share: it must be a number",
		"[users.a]\nuntil = \"2027-01-15\"":   "line 2: under [users.a]: until: it must be a date without quotes",
		"[users]\nshare = 2":                  "line 2: users.share: write [users.NAME]",
		"users = 2":                           "line 1: users: write [users.NAME]",
		"[users.jane.doe]\nshare = 2":         `line 1: a name with a dot needs quotes; write [users."jane.doe"]`,
		"[groups.a.b.c]\nshare = 2":           `write [groups."a.b.c"]`,
		"[user.a]\nshare = 2":                 "did you mean users?",
		"[users]\n\na = {max_grace = \"10\"}": "line 3: under [users.a]: max_grace",
	} {
		_, err := LoadPolicy(write(t, text))
		wantError(t, err, want)
	}
}
