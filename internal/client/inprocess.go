package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"cubby/internal/proto/rest"
)

// InProcess returns a client whose calls go straight to a server's handler, as
// if the sender of origin had made them: with its address, its host name and the
// values of its context. The key may be empty if that context names the caller.
func InProcess(server http.Handler, origin *http.Request, key string) *Client {
	scheme := "http"
	if origin.TLS != nil || origin.Header.Get("X-Forwarded-Proto") == "https" {
		scheme = "https"
	}
	project := origin.Header.Get(rest.ProjectHeader)
	return &Client{url: scheme + "://" + origin.Host, key: key, project: project, http: &http.Client{
		Transport:     handlerTransport{server, origin},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

type handlerTransport struct {
	server http.Handler
	origin *http.Request
}

// RoundTrip returns once the handler has sent its header; the body streams.
func (t handlerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.origin.Context()))
	reader, writer := io.Pipe()
	abort := func(cause error) {
		cancel()
		writer.CloseWithError(cause)
	}
	stop := context.AfterFunc(req.Context(), func() { abort(req.Context().Err()) })

	inbound := req.Clone(ctx)
	inbound.Header.Set("X-Forwarded-Proto", req.URL.Scheme)
	inbound.URL.Scheme, inbound.URL.Host = "", ""
	inbound.RequestURI, inbound.RemoteAddr, inbound.TLS = req.URL.RequestURI(), t.origin.RemoteAddr, t.origin.TLS
	if inbound.Body == nil {
		inbound.Body = http.NoBody
	} else if inbound.ContentLength == 0 && inbound.Body != http.NoBody {
		inbound.ContentLength = -1 // How a server says "unknown".
	}
	w := &pipedResponse{header: http.Header{}, body: writer, sent: make(chan *http.Response, 1)}
	go func() {
		defer func() {
			var cause error
			// As under net/http, a panic only aborts the response; a reverse proxy does so on purpose.
			if failure := recover(); failure != nil {
				cause = fmt.Errorf("the answer was cut: %v", failure)
			} else {
				w.WriteHeader(http.StatusOK)
			}
			stop()
			abort(cause)
			_ = inbound.Body.Close()
			close(w.sent)
		}()
		t.server.ServeHTTP(w, inbound)
	}()
	select {
	case resp, answered := <-w.sent:
		if !answered {
			_, err := reader.Read(nil)
			return nil, err
		}
		resp.Request, resp.Body = req, pipedBody{reader, cancel}
		return resp, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

// pipedResponse is the handler's end of a call.
type pipedResponse struct {
	header http.Header
	body   *io.PipeWriter
	sent   chan *http.Response
	begun  bool
}

func (w *pipedResponse) Header() http.Header { return w.header }

func (w *pipedResponse) WriteHeader(status int) {
	if w.begun || status < http.StatusOK {
		return
	}
	w.begun = true
	length, _ := strconv.ParseInt(cmp.Or(w.header.Get("Content-Length"), "-1"), 10, 64)
	w.sent <- &http.Response{
		Status: fmt.Sprintf("%d %s", status, http.StatusText(status)), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: w.header.Clone(), ContentLength: length,
	}
}

func (w *pipedResponse) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.body.Write(data)
}

func (w *pipedResponse) Flush() { w.WriteHeader(http.StatusOK) }

// EnableFullDuplex has nothing to do: the two directions never wait for each other.
func (w *pipedResponse) EnableFullDuplex() error { return nil }

// SetReadDeadline has no slow sender to guard against.
func (w *pipedResponse) SetReadDeadline(time.Time) error { return nil }

// pipedBody ends the handler's context when the caller stops reading.
type pipedBody struct {
	*io.PipeReader
	cancel context.CancelFunc
}

func (b pipedBody) Close() error {
	b.cancel()
	return b.PipeReader.Close()
}
