package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"gpurun/internal/view/display"
)

// parse reads the command line, and refuses a mixture that makes no sense.
func (c *call) parse(args []string) error {
	l, err := c.flags.split(args)
	if err != nil {
		return err
	}
	c.words, c.spec.Args = l.words, l.command
	for _, u := range l.uses {
		switch {
		case u.flag.long == "help":
			c.actions, c.spec.Args = []*flag{u.flag}, nil
			return nil
		case u.flag.do == nil:
			c.given = append(c.given, u.flag)
		case !c.acts(u.flag.long):
			c.actions = append(c.actions, u.flag)
		}
	}
	if err := c.setOptions(l.uses); err != nil {
		return err
	}
	if len(args) == 0 {
		c.actions = []*flag{{long: "status", do: (*call).greet}}
	}
	if err := c.checkActions(); err != nil {
		return err
	}
	return c.checkOptions()
}

// setter feeds one option's values to its flag.
type setter struct {
	call *call
	flag *flag
	err  *error // urfave/cli would bury it in words of its own
}

func (s setter) String() string { return "" }

func (s setter) Set(text string) error {
	if err := s.flag.set(s.call, text); err != nil {
		*s.err = fmt.Errorf("--%s: %w", s.flag.long, err)
	}
	return *s.err
}

func (c *call) setOptions(uses []use) (err error) {
	app := &urfave.App{
		HideHelp: true, Writer: io.Discard, ErrWriter: io.Discard,
		Action:         func(*urfave.Context) error { return nil },
		OnUsageError:   func(_ *urfave.Context, err error, _ bool) error { return err },
		ExitErrHandler: func(*urfave.Context, error) {},
	}
	args := []string{"gpurun"}
	for i, u := range uses {
		if u.flag.set == nil {
			continue
		}
		if !slices.ContainsFunc(uses[:i], func(earlier use) bool { return earlier.flag.long == u.flag.long }) {
			app.Flags = append(app.Flags, &urfave.GenericFlag{Name: u.flag.long, Value: setter{c, u.flag, &err}})
		}
		args = append(args, "--"+u.flag.long+"="+u.text)
	}
	if len(args) == 1 {
		return nil
	}
	if runErr := app.Run(args); err == nil {
		return runErr
	}
	return err
}

func (c *call) acts(long string) bool {
	return slices.ContainsFunc(c.actions, func(f *flag) bool { return f.long == long })
}

func (c *call) gave(long string) bool {
	return slices.ContainsFunc(c.given, func(f *flag) bool { return f.long == long })
}

// runs reports whether there is a command to run.
func (c *call) runs() bool { return len(c.spec.Args) > 0 || c.shell != nil || c.sweepFile != "" }

func (c *call) checkActions() error {
	combinable := []string{"init", "release", "status"}
	slices.SortStableFunc(c.actions, func(a, b *flag) int { return slices.Index(combinable, a.long) - slices.Index(combinable, b.long) })
	for i, action := range c.actions {
		words := c.words[action.long]
		switch {
		case !slices.Contains(combinable, action.long) && len(c.actions) > 1:
			return fmt.Errorf("--%s does not go with --%s; give them one at a time", action.long, c.actions[(i+1)%len(c.actions)].long)
		case !slices.Contains(combinable, action.long) && c.runs():
			return fmt.Errorf("--%s does not go with a command; give them one at a time", action.long)
		case !action.takesWords():
		case action.value == "" && len(words) > 0:
			return fmt.Errorf("--%s takes nothing after it; leave out %s", action.long, display.Command(words))
		case action.value != "" && action.value[0] != '[' && len(words) == 0:
			return fmt.Errorf("--%s needs a value; write --%[1]s %s", action.long, action.value)
		case len(words) > 1 && !strings.HasSuffix(strings.Trim(action.value, "[]"), "S"):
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
		case option.with == anything || slices.ContainsFunc(partners, c.acts) && (option.long != "json" || !c.runs() || c.acts("status")):
		case partners[0] != run:
			return fmt.Errorf("--%s goes only with --%s%s; leave it out", option.long, partners[0], others(partners[1:]))
		case !c.runs() && len(c.actions) > 0 && !c.acts("init"):
			return fmt.Errorf("--%s does not go with --%s; leave it out%s", option.long, c.actions[0].long, commandHint(c.actions[0]))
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
