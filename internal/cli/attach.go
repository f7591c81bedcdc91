package cli

func (c *call) attach(words []string) error {
	c.follow = true
	return c.logs(words)
}
