// Package job serves commands that survive a lost connection. Each runs once per idempotency key, and its output and
// exit status are kept until they are acknowledged.
package job

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
	"cubby/internal/agent/spawn"
	"cubby/internal/agent/spool"
	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/processpb"
)

const (
	maxKeyBytes = 256
	// maxJobs bounds the jobs that are kept, and maxTombstones the remembered keys of deleted jobs.
	maxJobs       = 1024
	maxTombstones = 4096
	maxSignal     = 64

	pageSize = 64 << 10
	// spoolBytes bounds one job's unacknowledged output; on a full disk, spoolMemoryBytes does.
	spoolBytes       = 64 << 20
	spoolMemoryBytes = 1 << 20
)

type job struct {
	request *jobpb.StartRequest
	user    string
	serial  uint64
	process *spawn.Process
	log     *spool.Spool
	// end is set before the log is finished.
	end   atomic.Pointer[processpb.ProcessEvent_EndEvent]
	stdin stdin
}

// Service implements cubby.job.v1.Jobs.
type Service struct {
	settings *settings.Store
	spawner  *spawn.Spawner
	spoolDir string

	// mu is held across a start, so that two calls with one key run one command.
	mu      sync.Mutex
	jobs    map[string]*job
	started uint64
	// tombstones holds the keys of jobs that were deleted on acknowledgement, oldest first.
	tombstones []string
}

// NewService returns a service that spools to the disk that holds spoolDir.
func NewService(store *settings.Store, spawner *spawn.Spawner, spoolDir string) *Service {
	return &Service{settings: store, spawner: spawner, spoolDir: spoolDir, jobs: map[string]*job{}}
}

// Start runs a command, unless its key has been used.
func (s *Service) Start(ctx context.Context, request *jobpb.StartRequest) (*jobpb.StartResponse, error) {
	key := request.GetKey()
	if err := normalize(request); err != nil {
		return nil, err
	}
	actor, err := s.settings.ActorOf(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	j, repeated := s.jobs[key]
	switch {
	case repeated && (j.user != actor.Name || !proto.Equal(j.request, request)):
		return nil, rpc.Errorf(connect.CodeAlreadyExists,
			"job %q was started with another command, user or options: choose a new key", key)
	case repeated:
	case slices.Contains(s.tombstones, key):
		return nil, deletedError(key)
	case len(s.jobs) >= maxJobs:
		return nil, rpc.Errorf(connect.CodeResourceExhausted,
			"the sandbox holds %d jobs: acknowledge the end of some first", maxJobs)
	default:
		if j, err = s.startLocked(request, actor); err != nil {
			return nil, err
		}
		s.jobs[key] = j
	}
	return &jobpb.StartResponse{Pid: uint32(j.process.Pid()), Started: !repeated}, nil
}

// normalize validates a request and fills in defaults, so that equivalent requests compare equal.
func normalize(request *jobpb.StartRequest) error {
	if n := len(request.GetKey()); n == 0 || n > maxKeyBytes {
		return rpc.Invalid("a job's key must have 1 to %d bytes, not %d", maxKeyBytes, n)
	}
	if request.GetTimeoutMs() > uint64(math.MaxInt64/time.Millisecond) {
		return rpc.Invalid("the timeout is too long: use 0 for none")
	}
	switch request.GetOverflow() {
	case jobpb.Overflow_OVERFLOW_UNSPECIFIED:
		request.Overflow = jobpb.Overflow_OVERFLOW_BLOCK
	case jobpb.Overflow_OVERFLOW_BLOCK, jobpb.Overflow_OVERFLOW_DROP_OLDEST:
	default:
		return rpc.Invalid("this sandbox does not know the overflow policy %v", request.GetOverflow())
	}
	return nil
}

func (s *Service) startLocked(request *jobpb.StartRequest, actor settings.Actor) (*job, error) {
	s.started++
	j := &job{
		request: request,
		user:    actor.Name,
		serial:  s.started,
		stdin:   stdin{lock: semaphore.NewWeighted(1)},
		log: spool.New(spool.Options{
			PageSize:    pageSize,
			MaxPages:    spoolBytes / pageSize,
			MemoryPages: spoolMemoryBytes / pageSize,
			DropOldest:  request.GetOverflow() == jobpb.Overflow_OVERFLOW_DROP_OLDEST,
			OpenFile:    func() (spool.File, error) { return spool.UnlinkedFile(s.spoolDir) },
		}),
	}
	var err error
	j.process, err = s.spawner.Start(spawn.Command{
		Config:  request.GetProcess(),
		Actor:   actor,
		Stdin:   request.GetStdin(),
		Timeout: time.Duration(request.GetTimeoutMs()) * time.Millisecond,
		Output:  func(stream spawn.Stream, data []byte) { j.log.Write(byte(stream), data) },
		Ended: func(end *processpb.ProcessEvent_EndEvent) {
			j.end.Store(end)
			j.log.Finish()
		},
	})
	return j, err
}

func (s *Service) find(key string) (*job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if j, ok := s.jobs[key]; ok {
		return j, nil
	}
	if slices.Contains(s.tombstones, key) {
		return nil, deletedError(key)
	}
	return nil, rpc.Errorf(connect.CodeNotFound, "no job has the key %q", key)
}

func deletedError(key string) error {
	return rpc.Errorf(connect.CodeFailedPrecondition, "job %q has already run, and its end was acknowledged", key)
}

// Signal sends a signal to a job's command and its descendants.
func (s *Service) Signal(_ context.Context, req *jobpb.SignalRequest) (*jobpb.SignalResponse, error) {
	signal := req.GetSignal()
	if signal < 1 || signal > maxSignal {
		return nil, rpc.Invalid("a signal is a number from 1 to %d, not %d", maxSignal, signal)
	}
	j, err := s.find(req.GetKey())
	if err != nil {
		return nil, err
	}
	j.process.Signal(unix.Signal(signal))
	return &jobpb.SignalResponse{}, nil
}

// Acknowledge frees a job's output up to an offset, or deletes a job that has ended.
func (s *Service) Acknowledge(_ context.Context, req *jobpb.AcknowledgeRequest) (*jobpb.AcknowledgeResponse, error) {
	j, err := s.find(req.GetKey())
	switch {
	case connect.CodeOf(err) == connect.CodeFailedPrecondition:
		// This is a retry of the call that deleted the job.
		err = nil
	case err != nil:
	case req.GetEnd():
		err = s.deleteEnded(j)
	default:
		err = j.log.Free(req.GetOffset())
	}
	return &jobpb.AcknowledgeResponse{}, err
}

func (s *Service) deleteEnded(j *job) error {
	key := j.request.GetKey()
	if j.end.Load() == nil {
		return rpc.Errorf(connect.CodeFailedPrecondition, "job %q has not ended: read it to its end first", key)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs[key] == j {
		delete(s.jobs, key)
		s.tombstones = append(s.tombstones, key)
		s.tombstones = s.tombstones[max(0, len(s.tombstones)-maxTombstones):]
	}
	_, next := j.log.Range()
	return j.log.Free(next)
}

// List returns the jobs whose end has not been acknowledged, oldest first.
func (s *Service) List(context.Context, *jobpb.ListRequest) (*jobpb.ListResponse, error) {
	s.mu.Lock()
	jobs := slices.SortedFunc(maps.Values(s.jobs), func(a, b *job) int { return cmp.Compare(a.serial, b.serial) })
	s.mu.Unlock()
	list := &jobpb.ListResponse{}
	for _, j := range jobs {
		// The end event is read first: if it is set, the offsets that follow are final.
		info := &jobpb.JobInfo{
			Key: j.request.GetKey(), Pid: uint32(j.process.Pid()), Process: j.request.GetProcess(), End: j.end.Load(),
		}
		info.FirstOffset, info.NextOffset = j.log.Range()
		list.Jobs = append(list.Jobs, info)
	}
	return list, nil
}
