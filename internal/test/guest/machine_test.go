package guest

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"gpurun/internal/test/testbed"
)

// A machine is a running guest. Its agent takes a command a line, and answers with a line.
type machine struct {
	orders  io.Writer
	answers chan string
	console string // the file
}

// An emulated processor on a busy host is very slow.
const timeout = 10 * time.Minute

func boot(t *testing.T) *machine {
	image := os.Getenv("GPURUN_TEST_GUEST")
	qemu, err := exec.LookPath("qemu-system-x86_64")
	if image == "" || err != nil || os.Geteuid() != 0 {
		t.Skip("needs root, QEMU, and in GPURUN_TEST_GUEST what image.sh prints")
	}
	dir := t.TempDir()
	m := &machine{answers: make(chan string, 8), console: dir + "/console"}
	must(t, os.WriteFile(dir+"/files.tar", files(t), 0o600))
	arguments, err := os.ReadFile("testdata/qemu.args")
	must(t, err)
	places := map[string]string{"IMAGE": image, "DIR": dir}
	var args []string
	for line := range strings.Lines(os.Expand(string(arguments), func(name string) string { return places[name] })) {
		if !strings.HasPrefix(line, "#") {
			args = append(args, strings.SplitN(strings.TrimSpace(line), " ", 2)...)
		}
	}
	cmd := exec.CommandContext(t.Context(), qemu, append(args, "-chardev", "stdio,id=agent,signal=off")...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	m.orders, err = cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	go func() {
		defer close(m.answers)
		for lines := bufio.NewReader(out); ; {
			line, err := lines.ReadString('\n')
			if err != nil {
				return
			}
			m.answers <- strings.TrimSpace(line)
		}
	}()
	m.awaitBoot(t)
	return m
}

// files is the archive that the guest unpacks as it boots.
func files(t *testing.T) []byte {
	sources := map[string]string{
		"usr/bin/gpurun": testbed.Binary(t),
		"usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1": testbed.FakeDriver(t) + "/libnvidia-ml.so.1",
		"etc/tmpfiles.d/gpurun.conf":                 "../../../packaging/tmpfiles.conf",
	}
	must(t, fs.WalkDir(os.DirFS("testdata/root"), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			sources[name] = filepath.Join("testdata/root", name)
		}
		return err
	}))
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for name, source := range sources {
		content, err := os.ReadFile(source)
		must(t, err)
		mode := int64(0o644)
		if strings.HasPrefix(name, "usr/bin/") {
			mode = 0o755
		}
		must(t, archive.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content))}))
		_, err = archive.Write(content)
		must(t, err)
	}
	must(t, archive.Close())
	return data.Bytes()
}

func (m *machine) answer(t *testing.T) string {
	t.Helper()
	select {
	case line, open := <-m.answers:
		if open {
			return line
		}
	case <-time.After(timeout):
	}
	console, _ := os.ReadFile(m.console)
	t.Fatalf("the guest does not answer. Its console:\n%s", console)
	return ""
}

func (m *machine) awaitBoot(t *testing.T) {
	t.Helper()
	if line := m.answer(t); line != "booted" {
		t.Fatalf("the guest said %q, when it was to boot", line)
	}
}

// run runs a command as root, outside any login.
func (m *machine) run(t *testing.T, command string) {
	t.Helper()
	_, err := fmt.Fprintln(m.orders, command)
	must(t, err)
	status, encoded, _ := strings.Cut(m.answer(t), " ")
	if output, _ := base64.StdEncoding.DecodeString(encoded); status != "0" {
		t.Errorf("%s: exit status %s\n%s", command, status, output)
	}
}

func (m *machine) reboot(t *testing.T) {
	t.Helper()
	m.run(t, "systemd-run --quiet --on-active=1 --timer-property=AccuracySec=10ms systemctl reboot")
	m.awaitBoot(t)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
