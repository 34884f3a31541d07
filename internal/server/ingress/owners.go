package ingress

import (
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"cubby/internal/cluster"
	"cubby/internal/model"
)

const (
	rememberedOwners = 1 << 16
	// ownerLife bounds the detour that traffic takes through a sandbox's last node.
	ownerLife = 10 * time.Second
)

// owners spares the database a read for each request to another node's sandbox.
type owners = lru.Cache[string, owner]

type owner struct {
	node  string
	until time.Time
}

// forward has a sandbox's owner answer, which checks the tokens itself.
func (i *Ingress) forward(w http.ResponseWriter, r *http.Request, id, node string) error {
	err := i.cluster.Forward(w, r, node)
	if err != nil {
		i.owners.Remove(id)
	}
	return err
}

// recallOwner is only for a request's first node. Later ones ask the database, so a stale memory leads in no circle.
func (i *Ingress) recallOwner(r *http.Request, id string) string {
	if i.cluster == nil || cluster.Hops(r.Context()) > 0 {
		return ""
	}
	if known, _ := i.owners.Get(id); time.Now().Before(known.until) && i.cluster.StateOf(known.node) == model.NodeReady {
		return known.node
	}
	return ""
}
