package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/text/display"
	"gpurun/internal/user/config"
	"gpurun/internal/view/hosts"
	"gpurun/internal/view/usage"
	"gpurun/internal/view/watch"
	"gpurun/internal/view/web"
	"gpurun/status"
)

var hostsFlag = flag{long: "hosts", value: "[HOSTS]",
	usage: "with --status, --watch, --usage or --web: those machines, over ssh", with: "status watch usage web",
	set: func(c *call, text string) error {
		if c.hosts == nil {
			c.hosts = new([]string)
		}
		*c.hosts = append(*c.hosts, strings.Fields(strings.ReplaceAll(text, ",", " "))...)
		return nil
	}}

// turnToHosts makes the action one on other machines. This one's queue is not even opened.
func (c *call) turnToHosts() error {
	if c.hosts == nil {
		return nil
	}
	action := *c.flags.find("status")
	if len(c.actions) > 0 {
		action = *c.actions[0]
	}
	do := map[string]func(*hosts.Fleet, []string) error{
		"status": c.statusOfHosts, "watch": c.watchHosts, "usage": c.usageOfHosts, "web": c.webOfHosts,
	}[action.long]
	switch {
	case do == nil:
		return fmt.Errorf("--hosts goes only with --status, --watch, --usage and --web; use ssh HOST gpurun --%s", action.long)
	case c.runs():
		return errors.New("--hosts only shows machines, named as in --hosts gpu1,gpu2; to run a job on one, use ssh " +
			"HOST gpurun -d COMMAND")
	case len(c.words["status"]) > 0:
		return errors.New("--hosts takes one list, as in --hosts gpu1,gpu2, and no job; for one job, use ssh HOST " +
			"gpurun --status JOB")
	case c.csv:
		return errors.New("--csv does not go with --hosts; use --json")
	case c.gave("slurm"):
		return errors.New("--slurm does not go with --hosts; leave it out")
	}
	action.do = func(c *call, words []string) error {
		fleet, err := c.fleet()
		if err != nil {
			return err
		}
		return do(fleet, words)
	}
	c.actions = []*flag{&action}
	return nil
}

func (c *call) fleet() (*hosts.Fleet, error) {
	names, source := *c.hosts, "--hosts"
	if len(names) == 0 {
		personal, err := config.LoadPersonal()
		if err != nil {
			return nil, err
		}
		names, source = personal.Hosts, personal.Path+": hosts"
	}
	if len(names) == 0 {
		return nil, errors.New(`--hosts names no machine; write --hosts gpu1,gpu2, or put hosts = ["gpu1", "gpu2"] at the top of ~/.config/gpurun/config.toml`)
	}
	fleet, err := hosts.New(names)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", display.Text(source), err)
	}
	return fleet, nil
}

// passedOn adds the options that the machines apply themselves.
func (c *call) passedOn(action string) []string {
	args := []string{action}
	if c.user != "" && c.user != "all" {
		args = append(args, "--user="+c.user)
	}
	if !c.until.IsZero() {
		args = append(args, "--until="+c.until.Format(time.RFC3339))
	}
	if !c.since.IsZero() {
		args = append(args, hosts.Ago(time.Since(c.since)))
	}
	return args
}

func (c *call) statusOfHosts(fleet *hosts.Fleet, _ []string) error {
	answers := hosts.Ask[status.Report](fleet, c.passedOn("--status")...)
	return printAnswers(c, answers, func() string { return hosts.RenderStatus(answers, screen()) })
}

func (c *call) usageOfHosts(fleet *hosts.Fleet, _ []string) error {
	now := sync.OnceValue(fleet.Status)
	if !c.json {
		go now() // meanwhile, so that a slow machine is waited for once
	}
	answers := hosts.Ask[usage.Report](fleet, c.passedOn("--usage")...)
	return printAnswers(c, answers, func() string { return hosts.RenderUsage(now(), answers, screen()) })
}

func printAnswers[T any](c *call, answers []hosts.Answer[T], render func() string) error {
	if !slices.ContainsFunc(answers, func(a hosts.Answer[T]) bool { return a.Report != nil }) {
		c.result.Code = job.ExitRefused
	}
	if c.json {
		return c.printJSON(hosts.JSON(answers))
	}
	return c.print(render())
}

func (c *call) watchHosts(fleet *hosts.Fleet, _ []string) error {
	if err := needTerminal(); err != nil {
		return err
	}
	return watch.Show(screen().Color, func() func(status.Screen) string {
		answers := fleet.Status()
		return func(s status.Screen) string { return hosts.RenderStatus(answers, s) }
	})
}

func (c *call) webOfHosts(fleet *hosts.Fleet, words []string) error {
	return c.serve(words, web.Source{Fleet: fleet})
}
