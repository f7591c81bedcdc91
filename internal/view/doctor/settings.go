package doctor

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
	"gpurun/internal/user/config"
	"gpurun/internal/user/hook"
	"gpurun/internal/user/notify"
)

func checkPolicy(paths []string, gpus []*state.GPU) Report {
	const check = "policy"
	policy, err := config.LoadPolicy(paths...)
	quoted := display.Quote(policy.Path)
	switch {
	case err != nil:
		return Report{explained(check, Problem, err, "mend the file; no job is accepted until then")}
	case policy.Path == "":
		return Report{fine(check, "there is no %s, so there are no limits", paths[0])}
	}
	var report Report
	if !readableByItsUsers(policy.Path) {
		report = append(report,
			found(check, Problem, "other users cannot read %s, so they cannot be held to it",
				policy.Path).so("sudo chmod 644 %s", quoted))
	}
	adopt := "read it, then sudo chown root %s && sudo chmod 644 %[1]s"
	switch owner := display.User(policy.Owner); {
	case !policy.Trusted && policy.StopsJobs():
		report = append(report,
			found(check, Warning, "other users can write %s, which belongs to %s, so its default_time, max_time, "+
				"max_grace and idle_reclaim do not count", policy.Path, owner).so(adopt, quoted))
	case policy.Owner != 0 && policy.Owner != os.Geteuid():
		report = append(report,
			found(check, Warning, "%s belongs to %s, not to root, and its limits hold for everybody", policy.Path,
				owner).so(adopt, quoted))
	}
	for _, listed := range policy.GPUs {
		if len(gpus) > 0 && !slices.ContainsFunc(gpus, func(g *state.GPU) bool { return g.Is(listed.String()) }) {
			report = append(report,
				found(check, Problem, "gpus in %s names GPU %s, which this machine does not have", policy.Path, listed).
					so("choose from %s", display.List(state.Names(gpus))))
			break
		}
	}
	for _, e := range policy.Exceptions {
		if !e.Known() {
			report = append(report,
				found(check, Warning, "%s has a table for %q, and this machine knows no such user or group", policy.Path,
					e.Name).so("mend the name, or remove the table"))
		}
	}
	if report == nil {
		return Report{fine(check, "%s is valid, and belongs to %s", policy.Path, display.User(policy.Owner))}
	}
	return report
}

// readableByItsUsers reports whether all who can enter the file's directory can read it.
func readableByItsUsers(path string) bool {
	var file, dir unix.Stat_t
	if unix.Stat(path, &file) != nil || unix.Stat(filepath.Dir(path), &dir) != nil || file.Mode&0o004 != 0 {
		return true
	}
	return dir.Mode&0o001 == 0 && (dir.Mode&0o010 == 0 || file.Mode&0o040 != 0 && file.Gid == dir.Gid)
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
		return found("notify", Warning, "other users can read your webhook in %s", personal.Path).so("chmod 600 %s",
			display.Quote(personal.Path))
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
