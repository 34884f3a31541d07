package agent

import (
	"maps"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/agent/files"
	"cubby/internal/agent/interpreter"
	"cubby/internal/agent/job"
	"cubby/internal/agent/process"
	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
	"cubby/internal/agent/spawn"
	"cubby/internal/agent/trim"
	"cubby/internal/agent/users"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/controlpb/controlpbconnect"
	"cubby/internal/proto/filesystempb/filesystempbconnect"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/proto/processpb/processpbconnect"
)

// maxMessageBytes bounds one RPC message. The largest are a command's stdin.
const maxMessageBytes = 64 << 20

var rpcOptions = connect.WithHandlerOptions(
	connect.WithReadMaxBytes(maxMessageBytes),
	// The peer is on the same machine, so compression would only cost time.
	connect.WithCompression("gzip", nil, nil),
)

// server wires the agent's services to its three ports, and implements the Control service.
type server struct {
	// root is the path of the sandbox's root directory.
	root        string
	peers       *peerFilter
	settings    *settings.Store
	spawner     *spawn.Spawner
	processes   *process.Service
	files       *files.Service
	interpreter *interpreter.Service
	envd        http.Handler
	volumes     volumeMounts
	// vmKernel controls the Linux kernel of a microVM. It is nil under other runtimes.
	vmKernel controlpbconnect.KernelHandler

	trimmer     trim.Trimmer
	firstWarmUp sync.Once
}

func newServer(root string, peer netip.Addr) *server {
	s := &server{
		root:     root,
		peers:    &peerFilter{peer: peer},
		settings: settings.New(users.Open(filepath.Join(root, "etc"))),
		spawner:  spawn.New(filepath.Join(root, agentapi.Dir, "cgroup")),
	}
	s.processes = process.NewService(s.settings, s.spawner)
	s.files = files.NewService(s.settings)
	s.interpreter = interpreter.NewService(s.settings, s.spawner, filepath.Join(root, agentapi.Dir, "kernels"))
	s.envd = s.envdRoutes()
	return s
}

// serve returns when any listener fails.
func (s *server) serve(envd, cells, control net.Listener) error {
	failed := make(chan error, 3)
	go func() { failed <- s.peers.serve(envd, s.trimmer.Watch(s.envd)) }()
	go func() { failed <- s.peers.serve(cells, s.trimmer.Watch(s.interpreter.Routes())) }()
	go func() { failed <- s.peers.serve(control, s.controlRoutes()) }()
	return <-failed
}

func (s *server) envdRoutes() http.Handler {
	mux := http.NewServeMux()
	handleService := func(path string, service http.Handler) { mux.Handle(path, rpc.Batched(service)) }
	handleService(processpbconnect.NewProcessHandler(s.processes, rpcOptions, connect.WithCodec(process.JSONCodec{})))
	handleService(filesystempbconnect.NewFilesystemHandler(s.files, rpcOptions))
	handleService(jobpbconnect.NewJobsHandler(job.NewService(s.settings, s.spawner, s.root), rpcOptions))

	mux.HandleFunc("GET /files", files.Route(s.files.Download))
	mux.HandleFunc("POST /files", files.Route(s.files.Upload))
	mux.HandleFunc("POST /files/compose", files.Route(s.files.Compose))
	mux.Handle("GET /metrics", &metricsHandler{root: s.root, lastAt: time.Now()})
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux.HandleFunc("GET /envs", func(w http.ResponseWriter, _ *http.Request) {
		env := map[string]string{}
		maps.Copy(env, s.settings.Env())
		rpc.WriteJSON(w, http.StatusOK, env)
	})
	return mux
}

func (s *server) controlRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle(controlpbconnect.NewControlHandler(s, rpcOptions))
	if s.vmKernel != nil {
		mux.Handle(controlpbconnect.NewKernelHandler(s.vmKernel, rpcOptions))
	}
	mux.HandleFunc("PUT /layer", s.applyLayer)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodConnect {
			tunnel(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}
