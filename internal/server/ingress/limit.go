package ingress

import (
	"sync"

	"cubby/internal/util/apierr"
)

// A sandbox's open requests, WebSockets and tunnels count against one of two
// limits, so that visitors to a public port cannot lock its owner out.
const (
	maxVisitorRequests = 1024
	maxOwnerRequests   = 4096
)

type account struct {
	sandbox string
	owner   bool
}

// openRequests counts the requests in flight. It uses no memory for a sandbox that has none.
type openRequests struct {
	mu     sync.Mutex
	counts map[account]int
}

func (o *openRequests) admit(whose account) (done func(), err error) {
	most := maxVisitorRequests
	if whose.owner {
		most = maxOwnerRequests
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.counts[whose] >= most {
		return nil, apierr.New(apierr.TooMany, "sandbox %s has %d open connections, which is its limit; close some",
			whose.sandbox, most)
	}
	o.counts[whose]++
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.counts[whose]--; o.counts[whose] == 0 {
			delete(o.counts, whose)
		}
	}, nil
}
