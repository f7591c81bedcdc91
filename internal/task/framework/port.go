package framework

import (
	"errors"
	"math/rand/v2"
	"strconv"

	"golang.org/x/sys/unix"
)

// The range is below the launchers' defaults, and below the ports that the kernel hands out.
const firstPort, portCount = 10000, 19000

// Ports are the rendezvous ports that one attempt holds. A port is held by an
// abstract socket that is named after it: like the port, that is one for all users and
// pools in a network namespace, and it goes when its holder dies.
type Ports struct{ sockets []int }

// Take holds a port that no job holds and nothing listens on. It gives "" if none can be had.
func (p *Ports) Take() string {
	for range 100 {
		port := firstPort + rand.IntN(portCount)
		if unused(port) && p.take(port) == nil {
			return strconv.Itoa(port)
		}
	}
	return ""
}

// Clashes holds a port that the user has chosen, and reports whether another job has it.
func (p *Ports) Clashes(port int) bool { return errors.Is(p.take(port), unix.EADDRINUSE) }

// Release gives them all back.
func (p *Ports) Release() {
	for _, socket := range p.sockets {
		unix.Close(socket)
	}
	p.sockets = nil
}

func (p *Ports) take(port int) error {
	socket, err := bind(unix.AF_UNIX, &unix.SockaddrUnix{Name: "@gpurun/port/" + strconv.Itoa(port)})
	if err == nil {
		p.sockets = append(p.sockets, socket)
	}
	return err
}

// unused binds the port for a moment, and never listens.
func unused(port int) bool {
	socket, err := bind(unix.AF_INET6, &unix.SockaddrInet6{Port: port}) // which takes in IPv4
	if err != nil && !errors.Is(err, unix.EADDRINUSE) {
		socket, err = bind(unix.AF_INET, &unix.SockaddrInet4{Port: port})
	}
	if err == nil {
		unix.Close(socket)
	}
	return err == nil
}

func bind(family int, address unix.Sockaddr) (socket int, err error) {
	socket, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.Bind(socket, address); err != nil {
		unix.Close(socket)
		return -1, err
	}
	return socket, nil
}
