package scope

import (
	"context"
	"errors"
	"math"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

// timeout is how long the manager may take over one thing.
const timeout = 30 * time.Second

// A manager is a connection to the user's systemd, by the socket that needs no message bus.
type manager struct{ *dbus.Conn }

func connect() (manager, error) {
	dir := os.Getenv("XDG_RUNTIME_DIR")
	if dir == "" {
		return manager{}, errors.New("XDG_RUNTIME_DIR is not set")
	}
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: dir + "/systemd/private"})
	if err != nil {
		return manager{}, err
	}
	if !isOurs(socket) {
		socket.Close()
		return manager{}, errors.New("the manager is another user's, or outside this sandbox")
	}
	_ = socket.SetDeadline(time.Now().Add(timeout)) // of a socket that is open
	conn, err := dbus.NewConn(socket)
	if err == nil {
		err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))})
	}
	if err != nil {
		socket.Close()
		return manager{}, err
	}
	_ = socket.SetDeadline(time.Time{})
	m := manager{conn}
	if err := m.greet(); err != nil {
		conn.Close()
		return manager{}, err
	}
	return m, nil
}

// greet calls until it is answered. If systemd reads the first call together with the end
// of the handshake, it leaves that call in its buffer until more comes.
func (m manager) greet() (err error) {
	for wait := 50 * time.Millisecond; wait < timeout; wait *= 2 {
		err = m.callWithin(wait, "org.freedesktop.DBus.Peer.Ping").Err
		if !errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	return err
}

// isOurs also checks that the peer has a pid here. From inside a pid namespace, our pids would name others to it.
func isOurs(socket *net.UnixConn) (ours bool) {
	raw, _ := socket.SyscallConn() // fails only for a nil socket
	_ = raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		ours = err == nil && peer.Pid > 0 && int(peer.Uid) == os.Geteuid()
	})
	return ours
}

const managerInterface = "org.freedesktop.systemd1.Manager"

func (m manager) call(method string, args ...any) *dbus.Call {
	return m.callWithin(timeout, method, args...)
}

func (m manager) callWithin(limit time.Duration, method string, args ...any) *dbus.Call {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return m.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1").CallWithContext(ctx, method, 0, args...)
}

func (m manager) defaultTasksMax() string {
	var limit uint64
	answer := m.call("org.freedesktop.DBus.Properties.Get", managerInterface, "DefaultTasksMax")
	_ = answer.Store(&limit) // or no limit passes for it
	return strconv.FormatUint(limit, 10)
}

type property struct {
	Name  string
	Value dbus.Variant
}

type unit struct {
	Name       string
	Properties []property
}

// start takes one process, since a scope fails if any that it is given has just ended.
func (m manager) start(name, description string, pid int) error {
	var properties []property
	for key, value := range map[string]any{
		"Description": description,
		"PIDs":        []uint32{uint32(pid)},
		"Slice":       slice,
		"KillSignal":  int32(unix.SIGCONT),
		"TasksMax":    uint64(math.MaxUint64),
		"CollectMode": "inactive-or-failed",
		// Delegation lets processes be added, and makes OOMPolicy=continue the default.
		// That cannot be set by name, since before version 253 a scope refuses it.
		"DelegateControllers": []string{},
	} {
		properties = append(properties, property{key, dbus.MakeVariant(value)})
	}
	return m.call(managerInterface+".StartTransientUnit", name, "fail", properties, []unit{}).Err
}

func (m manager) attach(name string, pid int) error {
	return m.call(managerInterface+".AttachProcessesToUnit", name, "", []uint32{uint32(pid)}).Err
}

// ReloadUnits has the user's manager read its unit files again.
func ReloadUnits() error {
	m, err := connect()
	if err != nil {
		return err
	}
	defer m.Close()
	return m.call(managerInterface + ".Reload").Err
}
