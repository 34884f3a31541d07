package server

import (
	"errors"
	"fmt"
	"net"
	"net/http"
)

// Failed gives the error after which the server takes no more connections. It must then be closed.
func (s *Server) Failed() <-chan error { return s.failed }

// serve answers in the background, until web is shut down or the listener fails.
func (s *Server) serve(web *http.Server, listener net.Listener) {
	go func() {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			select {
			case s.failed <- fmt.Errorf("no longer listening on %s: %w", listener.Addr(), err):
			default:
			}
		}
	}()
}
