package testnet

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Host is one address of the network. It remembers what reaches it.
type Host struct {
	IP string

	names    []string
	network  *Network
	contacts atomic.Int64
	requests record[Request]
}

// Request is what a host saw of an HTTP request.
type Request struct {
	Method, Host, URI, Proto string
	// SNI is the name in the TLS handshake, if there was one.
	SNI    string
	Header http.Header
}

// record is a list that goroutines add to.
type record[T any] struct {
	mu    sync.Mutex
	items []T
}

func (r *record[T]) add(item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, item)
}

func (r *record[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]T{}, r.items...)
}

// Addr is a port of the host, as a dialer takes it.
func (h *Host) Addr(port int) string { return net.JoinHostPort(h.IP, strconv.Itoa(port)) }

// Contacts counts the connections that the host has accepted, and the datagrams that it has echoed.
func (h *Host) Contacts() int { return int(h.contacts.Load()) }

// Requests lists the HTTP requests so far.
func (h *Host) Requests() []Request { return h.requests.all() }

// Listen opens a TCP port.
func (h *Host) Listen(port int) net.Listener {
	return countingListener{h.network.hosts.Listen(h.Addr(port)), &h.contacts}
}

type countingListener struct {
	net.Listener
	count *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.count.Add(1)
	}
	return conn, err
}

func (h *Host) listenUDP(port int) (conn net.PacketConn) {
	t := h.network.t
	must(t, h.network.hosts.Do(func() (err error) {
		conn, err = net.ListenPacket("udp", h.Addr(port))
		return err
	}))
	t.Cleanup(func() { conn.Close() })
	return conn
}

// Certificate is for the host's names and address, from the network's CA.
func (h *Host) Certificate() tls.Certificate {
	return h.network.CA.Issue(slices.Concat(h.names, []string{h.IP})...)
}

// Serve answers HTTP on port 80, and TLS on 443.
func (h *Host) Serve(handler http.Handler) *Host {
	return h.ServePlain(80, handler).ServeTLS(443, h.Certificate(), handler)
}

// ServePlain answers HTTP.
func (h *Host) ServePlain(port int, handler http.Handler) *Host {
	server, listener := h.newServer(handler), h.Listen(port)
	go func() { _ = server.Serve(listener) }()
	return h
}

// ServeTLS answers HTTP/1.1 and HTTP/2 under a certificate.
func (h *Host) ServeTLS(port int, certificate tls.Certificate, handler http.Handler) *Host {
	server, listener := h.newServer(handler), h.Listen(port)
	server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	return h
}

func (h *Host) newServer(handler http.Handler) *http.Server {
	server := &http.Server{
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			seen := Request{Method: r.Method, Host: r.Host, URI: r.RequestURI, Proto: r.Proto, Header: r.Header.Clone()}
			if r.TLS != nil {
				seen.SNI = r.TLS.ServerName
			}
			h.requests.add(seen)
			handler.ServeHTTP(w, r)
		}),
	}
	h.network.t.Cleanup(func() { server.Close() })
	return server
}

// ServeTCP passes each connection to serve, and closes it afterwards.
func (h *Host) ServeTCP(port int, serve func(net.Conn)) *Host {
	ctx, listener := h.network.t.Context(), h.Listen(port)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				serve(conn)
			}()
		}
	}()
	return h
}

// Echo sends back whatever comes to a port, by TCP or UDP.
func (h *Host) Echo(port int) *Host {
	datagrams := h.listenUDP(port)
	go func() {
		buffer := make([]byte, 1<<16)
		for {
			size, from, err := datagrams.ReadFrom(buffer)
			if err != nil {
				return
			}
			h.contacts.Add(1)
			_, _ = datagrams.WriteTo(buffer[:size], from)
		}
	}()
	return h.ServeTCP(port, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
}
