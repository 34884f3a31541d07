package cluster

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyHoldersOfTheServerKeyTalk(t *testing.T) {
	links := map[string]transport{}
	for name, key := range map[string]string{"server": "one", "peer": "one", "stranger": "another"} {
		var err error
		if links[name], err = newTransport(key); err != nil {
			t.Fatal(err)
		}
	}
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Listener, server.Config.ErrorLog = tls.NewListener(server.Listener, links["server"].tls), log.New(io.Discard, "", 0)
	server.Start()
	defer server.Close()
	trusting := func(certificates ...tls.Certificate) *http.Transport {
		return &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certificates}}
	}
	for name, transport := range map[string]*http.Transport{
		"peer": links["peer"].http, "stranger": links["stranger"].http,
		"a client that trusts anyone": trusting(links["stranger"].tls.Certificates...), "a client with no key": trusting(),
	} {
		_, err := (&http.Client{Transport: transport}).Get("https://" + server.Listener.Addr().String())
		if (err == nil) != (name == "peer") {
			t.Errorf("%s got %v", name, err)
		}
	}
}
