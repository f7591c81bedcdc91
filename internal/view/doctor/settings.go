package doctor

import (
	"os"
	"os/exec"
	"path/filepath"

	"gpurun/internal/user/config"
	"gpurun/internal/user/hook"
	"gpurun/internal/user/notify"
	"gpurun/internal/view/display"
)

func checkPolicy(paths []string) Finding {
	const check = "policy"
	policy, err := config.LoadPolicy(paths...)
	switch {
	case err != nil:
		return explained(check, Problem, err, "mend the file; no job is accepted until then")
	case policy.Path == "":
		return fine(check, "there is no %s, so there are no limits", paths[0])
	case !policy.Trusted && policy.DefaultTime+policy.MaxTime+policy.IdleReclaim > 0:
		return found(check, Warning, "other users can write %s, so its default_time, max_time and idle_reclaim do not count", policy.Path).
			so("read it, then sudo chown root %s && sudo chmod 644 %[1]s", display.Quote(policy.Path))
	}
	return fine(check, "%s is valid", policy.Path)
}

func checkPersonal(personal config.Personal, err error) Report {
	const check = "settings"
	switch {
	case err != nil:
		return Report{explained(check, Problem, err, "mend the file")}
	case personal.Path == "":
		return Report{fine(check, "you have no personal settings")}
	}
	report := Report{fine(check, "%s is valid", personal.Path)}
	if command := personal.Notify.Command; len(command) > 0 {
		if _, err := exec.LookPath(command[0]); err != nil {
			report = append(report, found("notify", Problem, "the command %s cannot be run", display.Command(command[:1])).
				so("give its full path in %s; it is a list of arguments, and no shell expands it", personal.Path))
		}
	}
	if personal.Notify.Webhook != "" {
		report = append(report, checkWebhook(personal))
	}
	for _, pattern := range personal.HookPatterns {
		if err := hook.CheckPattern(pattern); err != nil {
			report = append(report, found("hook", Warning, "%v", err).so("close each [ in it, in %s", personal.Path))
		}
	}
	return report
}

func checkWebhook(personal config.Personal) Finding {
	format, err := notify.Format(personal.Notify.Webhook)
	switch {
	case err != nil:
		return explained("notify", Problem, err, "mend it")
	case readableByAll(personal.Path):
		return found("notify", Warning, "other users can read your webhook in %s", personal.Path).so("chmod 600 %s", display.Quote(personal.Path))
	}
	return fine("notify", "the webhook gets the %s format; try it with gpurun --notify -n 0 true", format)
}

func readableByAll(path string) bool {
	for needed := os.FileMode(0o004); ; path, needed = filepath.Dir(path), 0o001 {
		if info, err := os.Stat(path); err != nil || info.Mode()&needed == 0 {
			return false
		}
		if path == filepath.Dir(path) {
			return true
		}
	}
}
