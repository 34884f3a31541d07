package egress

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
)

func TestServingLastsAsLongAsAHijackedConnection(t *testing.T) {
	for _, ending := range []string{"close", "cut"} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cut := context.WithCancel(t.Context())
			defer cut()
			client, server := net.Pipe()
			defer client.Close()
			hijacked, served := make(chan net.Conn, 1), make(chan struct{}, 1)
			go func() {
				new(SandboxProxy).serveHTTP(ctx, server, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					conn, _, _ := http.NewResponseController(w).Hijack()
					hijacked <- conn
				}))
				served <- struct{}{}
			}()
			if _, err := io.WriteString(client, "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"); err != nil {
				t.Fatal(err)
			}
			conn := <-hijacked
			synctest.Wait()
			if len(served) > 0 {
				t.Fatal("serving ended while the connection was open")
			}
			if ending == "cut" {
				cut()
			} else {
				conn.Close()
			}
			<-served
			if _, err := bufio.NewReader(client).ReadByte(); err == nil {
				t.Errorf("the connection is open after a %s", ending)
			}
		})
	}
}
