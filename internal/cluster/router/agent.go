package router

import (
	"context"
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
	"cubby/internal/util/apierr"
	"cubby/internal/util/respond"
)

// The server's own services reach the agent of another node's sandbox through a proxy on that node.
const (
	agentPath = "/agent"
	// machineHeader has the sandbox, the machine and the port.
	machineHeader = "Cubby-Machine"
	// unreachedHeader marks a response that is not the agent's.
	unreachedHeader = "Cubby-Unreached"
)

func (r *Router) Agent(ctx context.Context, record model.Sandbox) (*agentclient.Client, error) {
	agent, err := r.stack.Manager.Agent(ctx, record)
	if apierr.OwnerOf(err) == "" {
		return agent, err
	}
	if record, err = decodeSandbox(call(ctx, r, rpc.Wake, ref(record.Project, record.ID))); err != nil {
		return nil, err
	}
	return agentclient.NewRemote(remoteAgent{r.node, record}), nil
}

// remoteAgent leads to one machine, as a local client does, and so fails once the sandbox has another.
type remoteAgent struct {
	cluster *cluster.Node
	record  model.Sandbox
}

func (a remoteAgent) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(cluster.To(request.Context(), a.record.Node))
	request.Header.Set(machineHeader, a.record.ID+" "+a.record.MachineID+" "+request.URL.Port())
	request.URL.Path = agentPath + request.URL.Path
	response, err := a.cluster.RoundTrip(request)
	if err == nil && response.Header.Get(unreachedHeader) != "" {
		response.Body.Close()
		return nil, fmt.Errorf("the agent of sandbox %s does not answer on node %s", a.record.ID, model.NodeName(a.record.Node))
	}
	return response, err
}

func (r *Router) serveAgent(w http.ResponseWriter, in *http.Request) {
	unreached := func(w http.ResponseWriter, _ *http.Request, _ error) {
		w.Header().Set(unreachedHeader, "true")
		w.WriteHeader(http.StatusBadGateway)
	}
	id, rest, _ := strings.Cut(in.Header.Get(machineHeader), " ")
	machineID, digits, _ := strings.Cut(rest, " ")
	port, err := strconv.Atoi(digits)
	agent := r.stack.Manager.EnterMachine(in.Context(), id, machineID)
	if err != nil || agent == nil {
		unreached(w, in, err)
		return
	}
	proxy := httputil.ReverseProxy{
		Transport: agent.Transport, ErrorHandler: unreached, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(request *httputil.ProxyRequest) {
			to := request.Out.URL
			to.Scheme, to.Host, to.Path = "http", agentclient.Address(port), strings.TrimPrefix(to.Path, agentPath)
			request.Out.Header.Del(machineHeader)
		},
		ModifyResponse: func(*http.Response) error {
			respond.WhileReading(w, in)
			return nil
		},
	}
	proxy.ServeHTTP(w, in)
}
