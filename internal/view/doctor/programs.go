package doctor

import "os/exec"

// checkPrograms looks for those that only one option needs.
func checkPrograms() Report {
	var report Report
	for _, p := range []struct{ check, program, use, source string }{
		{"mps", "nvidia-cuda-mps-control", "--mps", "install the NVIDIA driver's compute utilities"},
		{
			"cuda-checkpoint", "cuda-checkpoint", "--cuda-checkpoint",
			"get it from github.com/NVIDIA/cuda-checkpoint; it needs driver 550 or later",
		},
		{
			"desktop", "notify-send", "--notify on a desktop",
			"install libnotify-bin (libnotify on RHEL), or set a command or a webhook under [notify]",
		},
		{"slurm", "sbatch", "--slurm", "use a login node of the cluster"},
	} {
		if path, err := exec.LookPath(p.program); err == nil {
			report = append(report, fine(p.check, "%s", path))
		} else {
			report = append(report,
				found(p.check, Note, "%s is not on PATH; only %s needs it", p.program, p.use).so("%s", p.source))
		}
	}
	return report
}
