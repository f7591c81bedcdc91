package cli

import (
	"gpurun/internal/user/config"
	"gpurun/internal/user/notify"
)

// setNotify finds now the mistakes that would otherwise show as a week's silence.
func setNotify(c *call, _ string) error {
	c.spec.Notify = true
	personal, err := config.LoadPersonal()
	if err == nil && personal.Notify.Webhook != "" {
		_, err = notify.Format(personal.Notify.Webhook)
	}
	if err == nil && c.gave("detach") {
		if err := notify.CheckDetached(personal.Notify); err != nil {
			c.say("warning: " + err.Error())
		}
	}
	return err
}
