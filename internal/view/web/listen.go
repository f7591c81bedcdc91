// Package web serves the status as a read-only page, as JSON and as metrics.
//
// There is no way to change anything. There is no password
// either, so all that it serves is what any user of the machine could read. A web
// site could still point its own name at this address and read the answers as its
// own; checking the Host header prevents that.
package web

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	defaultHost = "127.0.0.1"
	defaultPort = "8077"
)

// Server is a bound address that is ready to be served.
type Server struct {
	listener net.Listener
	host     string // as the user gave it
	source   Source
}

// Listen binds an address: PORT, HOST, HOST:PORT, or :PORT for every interface.
// With none it takes the default, or a free port if someone else has that.
func Listen(address string, source Source) (*Server, error) {
	host, port, err := splitAddress(address)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if address == "" && errors.Is(err, syscall.EADDRINUSE) {
		listener, err = net.Listen("tcp", net.JoinHostPort(host, "0"))
	}
	if cause := (*net.OpError)(nil); errors.As(err, &cause) {
		return nil, fmt.Errorf("cannot serve on %s: %w; give another address, or --web 0 for any free port",
			net.JoinHostPort(host, port), cause.Err)
	}
	return &Server{listener: listener, host: host, source: source}, err
}

func splitAddress(address string) (host, port string, err error) {
	bare := strings.Trim(address, "[]")
	_, notIP := netip.ParseAddr(bare)
	switch {
	case address == "":
		return defaultHost, defaultPort, nil
	case strings.Trim(address, "0123456789") == "":
		host, port = defaultHost, address
	case notIP == nil || !strings.Contains(address, ":"):
		host, port = bare, defaultPort
	default:
		host, port, err = net.SplitHostPort(address)
	}
	if _, notPort := strconv.ParseUint(port, 10, 16); err != nil || notPort != nil || host == "" && address[0] != ':' {
		return "", "", fmt.Errorf("--web: %q is not an address; give PORT, HOST:PORT, or :PORT for every interface",
			address)
	}
	return host, port, nil
}

func (s *Server) bound() *net.TCPAddr { return s.listener.Addr().(*net.TCPAddr) }

// Loopback reports whether only this machine can connect.
func (s *Server) Loopback() bool { return s.bound().IP.IsLoopback() }

// URL is where a browser finds the page.
func (s *Server) URL() string {
	host := s.host
	if s.bound().IP.IsUnspecified() {
		host = hostname()
	}
	return "http://" + net.JoinHostPort(host, strconv.Itoa(s.bound().Port)) + "/"
}

func hostname() string {
	name, err := os.Hostname()
	if err != nil {
		return "localhost"
	}
	return name
}

// Serve answers requests until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	hosts := hostHeaders{names: []string{"localhost", s.host, hostname()}, anyIP: !s.Loopback()}
	server := &http.Server{
		Handler:     newHandler(s.source, hosts),
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: log.New(io.Discard, "", 0), DisableGeneralOptionsHandler: true,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("cannot go on serving %s: %w", s.URL(), err)
	}
	return nil
}

// hostHeaders is what the Host header may say. Its port is free, for the sake of ssh -L.
type hostHeaders struct {
	names []string
	anyIP bool // we cannot know our address behind a NAT, and no site can rebind a number
}

func (h hostHeaders) allow(header string) bool {
	host, _, err := net.SplitHostPort(header)
	if err != nil {
		host = strings.Trim(header, "[]")
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return h.anyIP || ip.IsLoopback()
	}
	return host != "" && slices.ContainsFunc(h.names, func(name string) bool { return strings.EqualFold(name, host) })
}
