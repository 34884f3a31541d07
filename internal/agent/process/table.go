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
	// endedRetention is how long Connect still reports how a command ended.
	endedRetention = 30 * time.Second
	// maxEnded bounds the records of ended commands in a sandbox that runs very many.
	maxEnded = 4096
)

type command struct {
	process *spawn.Process
	feed    *feed
	tag     *string

	// These two are guarded by Service.mu. config is dropped when the command ends.
	config  *processpb.ProcessConfig
	endedAt time.Time
}

func (c *command) matches(selector *processpb.ProcessSelector) bool {
	if byTag, ok := selector.GetSelector().(*processpb.ProcessSelector_Tag); ok {
		return c.tag != nil && *c.tag == byTag.Tag
	}
	return c.process.Pid() == int(selector.GetPid())
}

func (s *Service) markEnded(c *command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live = slices.DeleteFunc(s.live, func(other *command) bool { return other == c })
	c.config, c.endedAt = nil, time.Now()
	s.ended = append(s.ended, c)
	s.expireLocked()
}

// expireLocked runs on use rather than on a timer, so that an idle agent never wakes.
func (s *Service) expireLocked() {
	for len(s.ended) > maxEnded || len(s.ended) > 0 && time.Since(s.ended[0].endedAt) > endedRetention {
		s.ended[0], s.ended = nil, s.ended[1:]
	}
}

// Forget drops the records of ended commands that have the tag.
func (s *Service) Forget(tag string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = slices.DeleteFunc(s.ended, func(c *command) bool { return c.tag != nil && *c.tag == tag })
}

// find returns the newest command that matches, preferring running commands.
func (s *Service) find(selector *processpb.ProcessSelector) (*command, error) {
	if selector.GetSelector() == nil {
		return nil, rpc.Invalid("name a process by its pid or its tag")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireLocked()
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
