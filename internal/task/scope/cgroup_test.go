package scope

import (
	"os"
	"path/filepath"
	"testing"
)

const (
	user    = "/user.slice/user-1000.slice"
	session = user + "/session-3.scope"
	apps    = user + "/user@1000.service/app.slice"
)

func TestOnlyALoginIsLeft(t *testing.T) {
	for place, want := range map[cgroup]bool{
		"0::" + session:                          true,
		"0::" + apps + "/tmux-spawn-1f.scope":    true,
		"0::" + apps + "/gpurun-restore.service": true,
		"5:cpuset:/\n4:devices:/user.slice\n1:name=systemd:" + session + "\n0::" + session: true,

		"5:cpuset:/slurm/uid_1000/job_7\n0::" + session:          false,
		"1:name=systemd:" + session:                              false,
		"0::/user.slice/user-1001.slice/session-4.scope":         false, // after su
		"0::/system.slice/slurmstepd.scope/job_7/step_0":         false,
		"0::/system.slice/jupyterhub.service":                    false,
		"0::" + apps + "/jupyter.service":                        false,
		"0::" + apps + "/snap.code.code-1f.scope":                false,
		"0::" + apps + "/app-flatpak-org.x-1.scope":              false,
		"0::" + apps + "/gpurun-10-11.scope":                     false,
		"0::" + user + "/user@1000.service/libpod-1f.scope/init": false,
		"0::/": false,
		"":     false,
	} {
		if got := place.isLogin(1000); got != want {
			t.Errorf("%q: got %v", place, got)
		}
	}
}

func TestNoLimitIsLiftedOrAdded(t *testing.T) {
	const tree = "sys/fs/cgroup"
	for _, row := range []struct {
		file, text string
		confines   bool
	}{
		{tree + session + "/memory.max", "max\n", false},
		{tree + session + "/cpu.max", "max 100000\n", false},
		{tree + session + "/pids.max", "4915\n", false},
		{tree + session + "/cpuset.cpus", "\n", false},
		{tree + user + "/memory.max", "1073741824\n", false}, // which holds both
		{tree + "/memory" + session + "/memory.limit_in_bytes", "9223372036854771712\n", false},

		{tree + session + "/memory.max", "1073741824\n", true},
		{tree + session + "/cpu.max", "50000 100000\n", true},
		{tree + session + "/pids.max", "500\n", true},
		{tree + session + "/cpuset.cpus", "0-3\n", true},
		{tree + user + "/user@1000.service/memory.high", "1073741824\n", true},
		{tree + "/memory" + session + "/memory.limit_in_bytes", "1073741824\n", true},
		{"run/systemd/system.control/session-3.scope.d/50-DeviceAllow.conf", "", true},
	} {
		root := t.TempDir()
		path := filepath.Join(root, row.file)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(row.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := cgroup("4:memory:"+session+"\n0::"+session).confines(root, 1000, "4915"); got != row.confines {
			t.Errorf("%s with %q: got %v", row.file, row.text, got)
		}
	}
}
