package agent

import (
	"testing"

	"cubby/internal/agent/procfs"
	"cubby/internal/proto/controlpb"
	"cubby/internal/proto/filesystempb"
)

func (a *testAgent) isIdle() bool { return must(a, a.control.Idle, &controlpb.IdleRequest{}).GetIdle() }

func TestOnlyTheAgentsDescendantsAreUserProcesses(t *testing.T) {
	const agent, jupyter = 1, 20
	own := []procfs.Process{{Pid: agent}, {Pid: 2}, {Pid: 3, Parent: 2}, {Pid: jupyter, Parent: agent}}
	for name, c := range map[string]struct {
		more    []procfs.Process
		helpers []int
		want    bool
	}{
		"kernel threads and an unused Jupyter kernel": {helpers: []int{jupyter}},
		"a Jupyter kernel that has run a cell":        {want: true},
		"a daemon":                                    {[]procfs.Process{{Pid: 30, Parent: agent}}, []int{jupyter}, true},
		"a child of a Jupyter kernel":                 {[]procfs.Process{{Pid: 30, Parent: jupyter}}, []int{jupyter}, true},
	} {
		if got := hasUserProcess(append(c.more, own...), agent, c.helpers); got != c.want {
			t.Errorf("with %s: %v", name, got)
		}
	}
}

func TestAWatcherKeepsASandboxFromBeingIdle(t *testing.T) {
	a := startAgent(t)
	a.eventually("it is idle", a.isIdle)
	id := must(a, a.files.CreateWatcher, &filesystempb.CreateWatcherRequest{}).GetWatcherId()
	a.equal(a.isIdle(), false)
	must(a, a.files.RemoveWatcher, &filesystempb.RemoveWatcherRequest{WatcherId: id})
	a.equal(a.isIdle(), true)
}
