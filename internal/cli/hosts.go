package cli

import "strings"

var hostsFlag = flag{long: "hosts", value: "HOSTS", usage: "with --status, --watch, --usage or --web: those machines, over ssh", with: "status watch usage web",
	set: func(c *call, text string) error { c.hosts = new(strings.Split(text, ",")); return nil }}
