package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"gpurun/internal/pool/queue"
)

type files map[string]string

func (f files) system(t *testing.T) string {
	root := t.TempDir()
	for name, content := range f {
		path := filepath.Join(root, name)
		if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte(content), 0o644) != nil {
			t.Fatal("cannot write ", path)
		}
	}
	return root
}

func want(t *testing.T, name string, got Finding, level Level) {
	t.Helper()
	if got.Level != level || (got.Remedy == nil) != (level == OK) {
		t.Errorf("%s: got %+v, want %s, and a remedy for a fault", name, got, level)
	}
}

func TestLogout(t *testing.T) {
	const (
		main, on = "etc/systemd/logind.conf", "[Login]\nKillUserProcesses=yes\n"
		managed  = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/x.scope\n"
	)
	for name, row := range map[string]struct {
		files files
		level Level
	}{
		"off as shipped":   {files{main: "[Login]\n#KillUserProcesses=no\n"}, OK},
		"on as shipped":    {files{"usr/lib/systemd/logind.conf": "[Login]\n#KillUserProcesses=yes\n"}, Warning},
		"on":               {files{main: on}, Warning},
		"off in a drop-in": {files{main: on, "etc/systemd/logind.conf.d/a.conf": "KillUserProcesses = 0"}, OK},
		"hidden drop-in":   {files{"usr/lib/systemd/logind.conf.d/a.conf": on, "etc/systemd/logind.conf.d/a.conf": ""}, OK},
		"excluded":         {files{main: on + "KillExcludeUsers=root alice\n"}, OK},
		"only others":      {files{main: on + "KillOnlyUsers=bob\n"}, OK},
		"only me":          {files{main: "KillOnlyUsers=alice\n"}, Warning},
		"lingering alone":  {files{main: on, "var/lib/systemd/linger/alice": ""}, Warning},
		"managed":          {files{"proc/self/cgroup": managed}, Warning},
		"managed, lingers": {files{main: on, "proc/self/cgroup": managed, "var/lib/systemd/linger/alice": ""}, OK},
	} {
		row.files["run/systemd/system/x"] = ""
		want(t, name, checkLogout(row.files.system(t), "alice", false), row.level)
	}
	want(t, "no systemd", checkLogout(files{main: on}.system(t), "alice", true), OK)
	running := files{"run/systemd/system/x": ""}
	want(t, "autostart", checkLogout(running.system(t), "alice", true), Warning)
	running["var/lib/systemd/linger/alice"] = ""
	want(t, "autostart, lingers", checkLogout(running.system(t), "alice", true), OK)
}

const (
	disk       = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
	privateTmp = "31 20 8:1 /tmp/systemd-private-1-jupyter.service-x/tmp /tmp rw - ext4 /dev/sda1 rw\n"
	ownTmp     = "32 20 0:44 / /tmp rw shared:1 - tmpfs tmpfs rw\n"
	boundIn    = "33 31 8:1 /tmp/gpurun /tmp/gpurun rw - ext4 /dev/sda1 rw\n"
)

func TestPrivateTmp(t *testing.T) {
	const mine, machine = "proc/self/mountinfo", "proc/1/mountinfo"
	for name, row := range map[string]struct {
		files files
		level Level
	}{
		"plain":                {files{mine: disk, machine: disk}, OK},
		"tmpfs for all":        {files{mine: disk + ownTmp, machine: disk + ownTmp}, OK},
		"a similar name":       {files{mine: disk + strings.Replace(ownTmp, "/tmp", "/tmp/gpu", 1), machine: disk}, OK},
		"PrivateTmp, hidepid":  {files{mine: disk + privateTmp}, Problem},
		"PrivateTmp, bound in": {files{mine: disk + privateTmp + boundIn, machine: disk}, OK},
		"a /tmp per job":       {files{mine: disk + ownTmp, machine: disk}, Problem},
		"container":            {files{mine: disk, machine: disk, ".dockerenv": ""}, Warning},
		"container, tmpfs":     {files{mine: disk + ownTmp, machine: disk + ownTmp, ".dockerenv": ""}, Warning},
		"container, bound in":  {files{mine: disk + boundIn, machine: disk + boundIn, ".dockerenv": ""}, OK},
	} {
		want(t, name, checkPrivateTmp(row.files.system(t), queue.Paths{Live: "/tmp/gpurun"}), row.level)
	}
}

func TestDirectory(t *testing.T) {
	local := unix.Statfs_t{Blocks: 1 << 20, Bavail: 1 << 19, Bsize: 4096}
	for mode, level := range map[uint32]Level{0o777: OK, 0o2770: OK, 0o1777: Problem, 0o755: Problem} {
		want(t, "by mode", judgeDirectory("directory", "/d", mode, &local, false), level)
	}
	want(t, "chosen and closed", judgeDirectory("directory", "/d", 0o700, &local, true), Warning)
	want(t, "full", judgeDirectory("directory", "/d", 0o777, &unix.Statfs_t{Blocks: 9, Bsize: 4096}, false), Problem)
	want(t, "NFS", judgeDirectory("directory", "/d", 0o777, &unix.Statfs_t{Type: unix.NFS_SUPER_MAGIC}, false), Problem)
}

func FuzzSystemFiles(f *testing.F) {
	f.Add(disk + privateTmp + "KillOnlyUsers=a b\n")
	f.Fuzz(func(t *testing.T, text string) {
		new(logind).read(text)
		if p := locate(text, "/tmp/gpurun"); !strings.HasPrefix("/tmp/gpurun/", p.mountPoint) {
			t.Errorf("/tmp/gpurun is not under %s", p.mountPoint)
		}
	})
}
