package program

import (
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
)

// Commit is the commit of git's that a directory is at, or "".
func Commit(dir string, env job.Env) string {
	for top := dir; unix.Access(top+"/.git", unix.F_OK) != nil; top = filepath.Dir(top) {
		if top == filepath.Dir(top) {
			return "" // which spares a job outside git the process
		}
	}
	cmd := exec.Command("git", "rev-parse", "--verify", "--quiet", "HEAD")
	cmd.Dir, cmd.Env = dir, env
	commit, _ := cmd.Output() // there may be no git, or no commit yet
	return strings.TrimSpace(string(commit))
}
