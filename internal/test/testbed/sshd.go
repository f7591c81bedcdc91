package testbed

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"gpurun/internal/text/display"
)

// Lab is a real sshd on a loopback port, with keys and a config of its own. Its
// Bed's ssh reads no other config, and takes every name for 127.0.0.1.
type Lab struct {
	*Bed
	Connections atomic.Int64
	port        int
	options     string // ssh's, for each host
}

// NewLab skips the test if OpenSSH is not installed.
func NewLab(t *testing.T) *Lab {
	t.Helper()
	const sshd = "/usr/sbin/sshd"
	ssh, err := exec.LookPath("ssh")
	if _, missing := os.Stat(sshd); err != nil || missing != nil {
		t.Skip("--hosts is not tested, because there is no ssh on PATH or no " + sshd)
	}
	if os.Geteuid() == 0 {
		check(t, os.MkdirAll("/run/sshd", 0o755)) // as its service would
	}
	l := &Lab{Bed: New(t)}
	for _, key := range []string{"host-key", "key"} {
		check(t, l.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
	}
	hostKey, err := os.ReadFile(l.Path("host-key.pub"))
	check(t, err)
	l.write("known_hosts", "lab "+string(hostKey))
	l.write("bin/ssh", fmt.Sprintf("#!/bin/sh\nexec %s -F %s \"$@\"\n", ssh, l.Path("ssh_config")))
	l.write("sshd_config", strings.ReplaceAll(`HostKey DIR/host-key
AuthorizedKeysFile DIR/key.pub
StrictModes no
UsePAM no
PermitUserRC no
AcceptEnv LAB_HOST
SetEnv HOME=DIR/home
ForceCommand exec /bin/sh "DIR/logins/$LAB_HOST"
`, "DIR", l.Dir))
	l.Setenv("PATH", l.Path("bin")+":"+binDir()+":"+hostPath)

	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	l.port = listener.Addr().(*net.TCPAddr).Port
	env := l.Env
	go func() {
		for connection, err := listener.AcceptTCP(); err == nil; connection, err = listener.AcceptTCP() {
			l.Connections.Add(1)
			socket, _ := connection.File()
			cmd := command(l.Dir, env, sshd, "-i", "-f", l.Path("sshd_config"), "-E", l.Path("sshd.log"))
			cmd.Stdin, cmd.Stdout = socket, socket
			go func() { _ = cmd.Run(); socket.Close(); connection.Close() }()
		}
	}()
	l.Options("*", "")
	return l
}

func (l *Lab) write(name, text string) {
	check(l.t, os.MkdirAll(filepath.Dir(l.Path(name)), 0o755))
	check(l.t, l.Command("sh", "-c", `printf %s "$1" > "$0.new" && chmod 700 "$0.new" && mv "$0.new" "$0"`, name, text).Run()) // a fork of ours could hold it open
}

// Options adds lines to a host's part of ssh's config.
func (l *Lab) Options(name, lines string) {
	l.options += "Host " + name + "\n" + lines + "\n"
	l.write("ssh_config", l.options+fmt.Sprintf(`Host *
HostName 127.0.0.1
Port %d
HostKeyAlias lab
KexAlgorithms curve25519-sha256
IdentityAgent none
IdentityFile %[2]s/key
UserKnownHostsFile %[2]s/known_hosts
GlobalKnownHostsFile /dev/null
`, l.port, l.Dir))
}

// Host makes a name lead to a machine, where a login first runs these lines of sh.
func (l *Lab) Host(name string, machine *Bed, login string) {
	words := []string{"exec", "env", "-i"}
	for _, variable := range machine.Env {
		words = append(words, display.Quote(variable))
	}
	l.write("logins/"+name,
		strings.Join(words, " ")+" /bin/sh -c "+display.Quote("cd\n"+login+"\nexec $0")+` "$SSH_ORIGINAL_COMMAND"`+"\n")
	l.Options(name, "SetEnv LAB_HOST="+name)
}

// Impostor is a Host whose gpurun is these lines of sh.
func (l *Lab) Impostor(name, script string) {
	l.write(name+"/gpurun", "#!/bin/sh\n"+script+"\n")
	l.Host(name, l.Bed, "PATH="+l.Path(name)+":$PATH")
}

// Dead makes a name lead to a loopback port that is closed, or open and silent.
func (l *Lab) Dead(name string, open bool) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	check(l.t, err)
	l.t.Cleanup(func() { syscall.Close(socket) })
	check(l.t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	if open {
		check(l.t, syscall.Listen(socket, 16))
	}
	address, err := syscall.Getsockname(socket)
	check(l.t, err)
	l.Options(name, fmt.Sprintf("Port %d", address.(*syscall.SockaddrInet4).Port))
}
