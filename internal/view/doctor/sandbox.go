package doctor

import "gpurun/internal/sys/sandbox"

func checkSandbox() Finding {
	const check = "sandbox"
	s := sandbox.Find()
	if s == nil {
		return fine(check, "no sign of one that ends with this command")
	}
	const price = " That lets out every command, since gpurun runs whatever follows it"
	remedy := "run gpurun outside it, or wait there for your detached jobs with gpurun --wait"
	switch s.Name {
	case sandbox.ClaudeCode:
		remedy = `a person can add "gpurun *" to sandbox.excludedCommands in ~/.claude/settings.json.` + price
	case sandbox.Codex:
		remedy = `a person can add prefix_rule(pattern=["gpurun"], decision="prompt") to ~/.codex/rules/default.rules.` + price
	}
	return found(check, Warning, "this command runs in %s, which kills every job in it when the command ends", s.Name).so("%s",
		remedy)
}
