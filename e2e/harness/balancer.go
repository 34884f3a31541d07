package harness

import (
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
)

// Balance returns what looks like one server to clients, and forwards each request
// to the next of the nodes that run. It has no process or data of its own. Of
// the options, those that say where clients run are used.
func Balance(t testing.TB, options Options, nodes []*Server) *Server {
	t.Helper()
	var turn atomic.Int64
	listener := options.Listen("127.0.0.1:0")
	balancer := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for range nodes {
			if node := nodes[int(turn.Add(1))%len(nodes)]; node.inService.Load() {
				node.proxy(w).ServeHTTP(w, r)
				return
			}
		}
		http.Error(w, "no node runs", http.StatusServiceUnavailable)
	})}
	go func() { _ = balancer.Serve(listener) }()
	t.Cleanup(func() { balancer.Close() })

	s := &Server{
		Options: options, URL: "http://" + listener.Addr().String(), HTTP: &http.Client{Transport: options.Transport},
		t: t, scratch: t.TempDir(),
	}
	Must(t, os.Mkdir(s.home(), 0o700))
	s.crash = func() (err error) {
		for _, node := range nodes {
			err = errors.Join(err, node.signal(syscall.SIGKILL))
		}
		for _, node := range nodes {
			err = errors.Join(err, node.launch())
		}
		return err
	}
	return s
}

// TakeOutOfService keeps balancers from the server until its next start, as a failing health check would.
func (s *Server) TakeOutOfService() { s.inService.Store(false) }

// PutInService has balancers send requests to the server again.
func (s *Server) PutInService() { s.inService.Store(true) }

func (s *Server) proxy(w http.ResponseWriter) *httputil.ReverseProxy {
	to, _ := url.Parse(s.URL)
	return &httputil.ReverseProxy{
		Transport: s.Options.Transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ModifyResponse: func(*http.Response) error { return http.NewResponseController(w).EnableFullDuplex() },
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host, request.Out.URL.RawQuery = to.Scheme, to.Host, request.In.URL.RawQuery
		},
	}
}
