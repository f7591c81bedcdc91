package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	urfave "github.com/urfave/cli/v2"

	"gpurun/internal/text/display"
)

// parse reads the command line, and refuses a mixture that makes no sense.
func (c *call) parse(args []string) error {
	l, err := c.flags.split(args)
	if err != nil {
		return err
	}
	if help := cmp.Or(l.named["help"], l.named["h"]); help != nil {
		c.actions, c.words = []*flag{help}, l.words
		return nil
	}
	c.words, c.spec.Args = l.words, l.command
	if err := c.readOptions(l); err != nil {
		return err
	}
	if len(args) == 0 {
		c.actions = []*flag{{long: "status", do: (*call).greet}}
	}
	if err := c.checkActions(); err != nil {
		return err
	}
	if err := c.turnToHosts(); err != nil {
		return err
	}
	return c.checkOptions()
}

// readOptions has urfave/cli parse what stands before the command. Every job
// pays for each flag that is declared to it, so only those that were named are.
// A short name is a flag of its own: as an alias, -x 0 --exclude 1 would be refused.
func (c *call) readOptions(l *line) error {
	if len(l.options) == 0 {
		return nil
	}
	var refusal error
	app := &urfave.App{
		HideHelp: true, Compiled: time.Now(), // or it would look its own file up
		Action:       func(*urfave.Context) error { return nil },
		OnUsageError: func(_ *urfave.Context, err error, _ bool) error { return cmp.Or(refusal, err) },
	}
	for name, f := range l.named {
		app.Flags = append(app.Flags, &urfave.GenericFlag{Name: name, Value: setter{c, f, &refusal}})
	}
	return app.Run(append([]string{"gpurun"}, l.options...))
}

// A setter is told of each use of its flag, in the order of the command line.
type setter struct {
	call    *call
	flag    *flag
	refusal *error // urfave/cli would bury it in words of its own
}

func (s setter) String() string   { return "" }
func (s setter) IsBoolFlag() bool { return !s.flag.takesValue() }

func (s setter) Set(text string) error {
	c, f := s.call, s.flag
	if f.do == nil {
		c.given, c.texts = append(c.given, f), append(c.texts, text)
	} else if !c.acts(f.long) {
		c.actions = append(c.actions, f)
	}
	if f.set != nil {
		if err := f.set(c, text); err != nil {
			*s.refusal = fmt.Errorf("--%s: %w", f.long, err)
		}
	}
	return *s.refusal
}

func (c *call) acts(long string) bool {
	return slices.ContainsFunc(c.actions, func(f *flag) bool { return f.long == long })
}

func (c *call) gave(long string) bool {
	return slices.ContainsFunc(c.given, func(f *flag) bool { return f.long == long })
}

func (c *call) optionNames() (names []string) {
	for _, option := range c.given {
		names = append(names, option.long)
	}
	return names
}

// runs reports whether there is a command to run.
func (c *call) runs() bool { return len(c.spec.Args) > 0 || c.shell != nil || c.sweepFile != "" }

func (c *call) checkActions() error {
	combinable := []string{"init", "release", "status"}
	slices.SortStableFunc(c.actions, func(a, b *flag) int {
		return slices.Index(combinable, a.long) - slices.Index(combinable, b.long)
	})
	for i, action := range c.actions {
		words := c.words[action.long]
		switch {
		case !slices.Contains(combinable, action.long) && len(c.actions) > 1:
			return fmt.Errorf("--%s does not go with --%s; give them one at a time", action.long,
				c.actions[(i+1)%len(c.actions)].long)
		case !slices.Contains(combinable, action.long) && c.runs():
			return fmt.Errorf("--%s does not go with a command; give them one at a time", action.long)
		case !action.takesWords():
		case action.value == "" && len(words) > 0:
			return fmt.Errorf("--%s takes nothing after it; leave out %s", action.long, display.Command(words))
		case action.value != "" && action.value[0] != '[' && len(words) == 0 && !c.gave("user"):
			return action.lacksValue()
		case len(words) > 1 && !action.takesList():
			return fmt.Errorf("--%s takes one value, not %s%s", action.long, display.Command(words), commandHint(action))
		}
	}
	if len(c.actions) == 0 && !c.runs() && c.gave("json") && len(c.given) == 1 {
		c.actions = []*flag{c.flags.find("status")}
	}
	return nil
}

func commandHint(action *flag) string {
	if action.long == "status" || action.long == "release" {
		return "; a command after --" + action.long + " needs -- before it"
	}
	return ""
}

func (c *call) checkOptions() error {
	for _, option := range c.given {
		partners := strings.Fields(option.with)
		switch {
		case option.long == "json" && c.spec.Detached && len(c.actions) == 0:
		case option.with == anything ||
			slices.ContainsFunc(partners, c.acts) && (option.long != "json" || !c.runs() || c.acts("status")):
		case partners[0] != run:
			return fmt.Errorf("--%s goes only with --%s%s; leave it out", option.long, partners[0], others(partners[1:]))
		case !c.runs() && len(c.actions) > 0 && !c.acts("init"):
			return fmt.Errorf("--%s does not go with --%s; leave it out%s", option.long, c.actions[0].long,
				commandHint(c.actions[0]))
		case !c.runs():
			return errNoCommand
		}
	}
	if len(c.actions) == 0 && !c.runs() {
		return errNoCommand
	}
	return nil
}

func others(actions []string) string {
	switch len(actions) {
	case 0:
		return ""
	case 1:
		return " and --" + actions[0]
	}
	return " and other actions that report"
}

var errNoCommand = errors.New("there is no command to run; put it after the options, as in gpurun -n 2 python train.py")
