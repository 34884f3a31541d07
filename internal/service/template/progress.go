package template

import (
	"sync"
	"time"

	"cubby/internal/util/workgroup"
)

// Status is the state of a built-in template's build, or of a warm-up.
type Status string

// The statuses, as the API spells them.
const (
	Absent   Status = "absent"
	Building Status = "building"
	Ready    Status = "ready"
	Failed   Status = "error"
)

// Preparation describes the latest build of a built-in template, or the latest warm-up of any template.
type Preparation struct {
	Status   Status
	Progress []string
	Err      error
}

// progress tracks a Preparation, in memory: Absent, then Building, then Ready or Failed.
// A project's own builds are stored instead, since they outlive the server; see runningBuild.
type progress struct {
	mu        sync.Mutex
	state     Preparation
	changedAt time.Time
	// done is closed when the status leaves Building.
	done chan struct{}
}

// start runs work in the background, unless it is running or has succeeded. The channel is closed when it ends.
func (p *progress) start(group *workgroup.Group, work func() error) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state.Status == Building || p.state.Status == Ready {
		return p.done
	}
	p.state, p.changedAt, p.done = Preparation{Status: Building}, time.Now().UTC(), make(chan struct{})
	leave, err := group.Enter()
	if err != nil {
		p.finishLocked(errStopped)
		return p.done
	}
	go func() {
		defer leave()
		err := work()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.finishLocked(err)
	}()
	return p.done
}

func (p *progress) finishLocked(err error) {
	p.state.Status, p.state.Err, p.changedAt = Ready, err, time.Now().UTC()
	if err != nil {
		p.state.Status = Failed
	}
	close(p.done)
}

func (p *progress) add(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state.Progress = append(p.state.Progress, line)
}

func (p *progress) current() Preparation {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state
}

func (p *progress) status() Status { return p.current().Status }

func (p *progress) endedLongerAgo(age time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.Status != Building && time.Since(p.changedAt) > age
}
