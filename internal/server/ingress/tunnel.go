package ingress

import (
	"net/http"

	"github.com/coder/websocket"

	"cubby/internal/host/agentclient"
	"cubby/internal/proto/tunnel"
)

func wantsTunnel(r *http.Request) bool {
	return r.Header.Get("Sec-WebSocket-Protocol") == tunnel.Protocol
}

// tunnel carries raw TCP for a sandbox's owner. It dials first, so that a closed port gets a plain HTTP error.
func (i *Ingress) tunnel(w http.ResponseWriter, r *http.Request, to target, agent *agentclient.Client) {
	conn, err := agent.Dial(r.Context(), to.port)
	if err != nil {
		i.explainFailure(w, r, to, err)
		return
	}
	defer conn.Close()
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{tunnel.Protocol}})
	if err == nil {
		_ = tunnel.Join(r.Context(), socket, conn) // Both ends see a reset.
	}
}
