package process

import (
	"slices"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/spawn"
	"cubby/internal/proto/processpb"
)

const (
	// endKeptFor is how long Connect still reports how a command ended.
	endKeptFor = 30 * time.Second
	// maxEndsKept bounds those records in a sandbox that runs commands very fast.
	maxEndsKept = 4096
)

// command is a process as clients know it.
type command struct {
	process *spawn.Process
	feed    *feed
	tag     *string

	// The service's lock guards these two. The config is dropped at the end.
	config  *processpb.ProcessConfig
	endedAt time.Time
}

func (c *command) matches(selector *processpb.ProcessSelector) bool {
	if byTag, ok := selector.GetSelector().(*processpb.ProcessSelector_Tag); ok {
		return c.tag != nil && *c.tag == byTag.Tag
	}
	return c.process.Pid() == int(selector.GetPid())
}

// retire moves a command to the ended ones.
func (s *Service) retire(c *command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live = slices.DeleteFunc(s.live, func(other *command) bool { return other == c })
	c.config, c.endedAt = nil, time.Now()
	s.ended = append(s.ended, c)
	s.expire()
}

// expire runs on use rather than on a timer, so that an idle agent never wakes.
func (s *Service) expire() {
	for len(s.ended) > maxEndsKept || len(s.ended) > 0 && time.Since(s.ended[0].endedAt) > endKeptFor {
		s.ended[0], s.ended = nil, s.ended[1:]
	}
}

// Forget drops the record of the ended commands with a tag.
func (s *Service) Forget(tag string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = slices.DeleteFunc(s.ended, func(c *command) bool { return c.tag != nil && *c.tag == tag })
}

// find returns the newest command that matches, preferring those that have not ended.
func (s *Service) find(selector *processpb.ProcessSelector) (*command, error) {
	if selector.GetSelector() == nil {
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "name a process by its pid or its tag")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expire()
	for _, commands := range [][]*command{s.live, s.ended} {
		for _, c := range slices.Backward(commands) {
			if c.matches(selector) {
				return c, nil
			}
		}
	}
	if selector.GetTag() != "" {
		return nil, rpc.Errorf(connect.CodeNotFound, "no process has the tag %q", selector.GetTag())
	}
	return nil, rpc.Errorf(connect.CodeNotFound, "no process has the pid %d", selector.GetPid())
}

func (s *Service) findRunning(selector *processpb.ProcessSelector) (*spawn.Process, error) {
	c, err := s.find(selector)
	if err != nil {
		return nil, err
	}
	if !c.process.Running() {
		return nil, rpc.Errorf(connect.CodeNotFound, "process %d has exited", c.process.Pid())
	}
	return c.process, nil
}
