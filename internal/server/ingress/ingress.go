// Package ingress finds the sandbox that a request names, checks the request's token, and proxies it to the sandbox. A
// request that names no sandbox goes to the API.
package ingress

import (
	"fmt"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"cubby/internal/cluster"
	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
	"cubby/internal/util/respond"
)

const (
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2b-Traffic-Access-Token"
	noWakeHeader       = "X-Cubby-No-Wake"
)

// Ingress is the handler of the server's one port.
type Ingress struct {
	sandboxes *sandbox.Manager
	tokens    project.Tokens
	api       http.Handler
	// searches limits the rate of signed URLs that match no sandbox.
	searches *rate.Limiter
	open     openRequests
	// cluster is nil on a single server.
	cluster *cluster.Node
	// owners caches which node has a sandbox, to save a database read on each forwarded request.
	owners *lru.Cache[string, owner]
	remote reachable
}

// New returns a handler that passes to api every request that is not for a sandbox.
func New(sandboxes *sandbox.Manager, node *cluster.Node, tokens project.Tokens, api http.Handler) *Ingress {
	// A preview is a page that untrusted code wrote, and may share a site with the API.
	ownPagesOnly := http.NewCrossOriginProtection()
	ownPagesOnly.SetDenyHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		respond.Error(w, apierr.New(apierr.Forbidden, "a page of another origin may not call the API"))
	}))
	cache, _ := lru.New[string, owner](maxCachedOwners) // It fails only for a size below one.
	return &Ingress{
		cluster: node, owners: cache,
		sandboxes: sandboxes, tokens: tokens, api: ownPagesOnly.Handler(api),
		searches: rate.NewLimiter(rate.Every(time.Second/failedSearchesPerSecond), failedSearchBurst),
		open:     openRequests{counts: map[account]int{}},
	}
}

func (i *Ingress) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to, named, err := parseTarget(r)
	if !named && err == nil {
		i.api.ServeHTTP(w, r)
		return
	}
	if to.isAgent() && allowAnyOrigin(w, r) {
		return
	}
	if err == nil && to.id == "" {
		to.id, err = i.findSigner(r)
	}
	if err == nil {
		err = i.serveSandbox(w, r, to)
	}
	if err != nil {
		replyError(w, r, to, err)
	}
}

func (i *Ingress) serveSandbox(w http.ResponseWriter, r *http.Request, to target) error {
	if node := i.cachedOwner(r, to.id); node != "" {
		return i.forward(w, r, to.id, node)
	}
	record, err := i.sandboxes.Find(r.Context(), to.id)
	caller, _ := project.CallerIn(r.Context())
	if caller.Sandbox != nil && (apierr.Is(err, apierr.NotFound) || err == nil && !caller.Owns(record.Settings.Trust.Creator)) {
		// At its gateway a sandbox reaches only the sandboxes that it created, whatever tokens it has.
		err = sandbox.NotFound(to.id)
	}
	if err != nil {
		return err
	}
	// Anyone may check a sandbox's health, but only its owner may wake it. A suspended sandbox counts as running and is
	// not resumed: the SDKs check as soon as the suspension cuts a stream.
	suspended := record.State == model.Suspended && time.Now().Before(record.EndAt)
	if isHealthCheck(r, to) && (suspended || !i.hasAccessToken(r, to.id)) {
		if record.State == model.Paused {
			return apierr.New(apierr.NotFound, "a running sandbox %s was not found", to.id)
		}
		respond.JSON(w, http.StatusNoContent, nil)
		return nil
	}
	network := record.Settings.Network
	if err := i.authorize(r, to, network.PrivateTraffic); err != nil {
		return err
	}
	done, err := i.open.admit(account{sandbox: to.id, owner: to.isAgent() || wantsTunnel(r)})
	if err != nil {
		return err
	}
	defer done()
	agent, err := i.sandboxes.Enter(r.Context(), record, r.Header.Get(noWakeHeader) == "")
	if node := apierr.OwnerOf(err); node != "" {
		i.owners.Add(to.id, owner{node, time.Now().Add(ownerTTL)})
		return i.forward(w, r, to.id, node)
	}
	if err != nil {
		return err
	}
	if wantsTunnel(r) {
		i.tunnel(w, r, to, agent)
	} else {
		i.proxy(w, r, to, network, agent)
	}
	return nil
}

func (i *Ingress) hasAccessToken(r *http.Request, id string) bool {
	return i.tokens.Opens(project.Envd, id, r.Header.Get(accessTokenHeader))
}

func (i *Ingress) authorize(r *http.Request, to target, private bool) error {
	switch {
	case to.port == agentapi.ControlPort, to.isAgent() && wantsTunnel(r):
		return apierr.New(apierr.Forbidden, "port %d is Cubby's own", to.port)
	case i.hasAccessToken(r, to.id):
		return nil
	case wantsTunnel(r):
		// Raw TCP is for the owner alone, however public the port.
	case !to.isAgent() && !private:
		return nil
	case to.port != agentapi.EnvdPort:
		if !i.tokens.Opens(project.Traffic, to.id, r.Header.Get(trafficTokenHeader)) {
			return apierr.New(apierr.Forbidden, "port %d of this sandbox needs its trafficAccessToken in the %s header",
				to.port, trafficTokenHeader)
		}
		return nil
	case isSigned(r):
		return i.checkSignature(r, to.id)
	}
	return apierr.New(apierr.Unauthenticated, "this sandbox needs its envdAccessToken in the %s header", accessTokenHeader)
}

// allowAnyOrigin sets CORS headers so that web pages can use the SDK, which is safe since only tokens grant access. It
// reports whether the request was a preflight, to which it has responded.
func allowAnyOrigin(w http.ResponseWriter, r *http.Request) bool {
	if r.Header.Get("Origin") == "" {
		return false
	}
	header := w.Header()
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "*")
	if r.Method != http.MethodOptions {
		return false
	}
	header.Set("Access-Control-Allow-Methods", "*")
	header.Set("Access-Control-Allow-Headers", "*, Authorization")
	header.Set("Access-Control-Max-Age", fmt.Sprint(time.Hour.Seconds()))
	w.WriteHeader(http.StatusNoContent)
	return true
}
