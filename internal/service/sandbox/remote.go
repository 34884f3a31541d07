package sandbox

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"

	"cubby/internal/cluster"
	"cubby/internal/host/agentclient"
	"cubby/internal/model"
	"cubby/internal/util/respond"
)

// A service reaches the agent of another node's sandbox through that node.
const (
	agentPath = "/agent"
	// machineHeader has the sandbox, the machine and the port.
	machineHeader = "Cubby-Machine"
	// unreachedHeader marks an answer that is not the agent's.
	unreachedHeader = "Cubby-Unreached"
)

// remoteAgent leads to one machine, as a local client does, and so fails once the sandbox has another.
type remoteAgent struct {
	cluster *cluster.Node
	record  model.Sandbox
}

func (a remoteAgent) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set(machineHeader, a.record.ID+" "+a.record.MachineID+" "+request.URL.Port())
	request.URL.Path = agentPath + request.URL.Path
	response, err := a.cluster.Send(a.record.Node, request)
	if err == nil && response.Header.Get(unreachedHeader) != "" {
		response.Body.Close()
		return nil, fmt.Errorf("the agent of sandbox %s does not answer on node %s", a.record.ID, model.NodeName(a.record.Node))
	}
	return response, err
}

func (m *Manager) serveAgent(w http.ResponseWriter, r *http.Request) {
	unreached := func(w http.ResponseWriter, _ *http.Request, _ error) {
		w.Header().Set(unreachedHeader, "true")
		w.WriteHeader(http.StatusBadGateway)
	}
	id, rest, _ := strings.Cut(r.Header.Get(machineHeader), " ")
	machineID, digits, _ := strings.Cut(rest, " ")
	port, err := strconv.Atoi(digits)
	running := m.findLive(id)
	if err != nil || running == nil || running.machine.id != machineID || m.Cluster.CheckLease() != nil {
		unreached(w, r, err)
		return
	}
	m.markBusy()
	running.activity.track(r.Context())
	proxy := httputil.ReverseProxy{
		Transport: running.machine.agent.Transport, ErrorHandler: unreached, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(request *httputil.ProxyRequest) {
			to := request.Out.URL
			to.Scheme, to.Host, to.Path = "http", agentclient.Address(port), strings.TrimPrefix(to.Path, agentPath)
			request.Out.Header.Del(machineHeader)
		},
		ModifyResponse: func(*http.Response) error {
			respond.WhileReading(w, r)
			return nil
		},
	}
	proxy.ServeHTTP(w, r)
}
