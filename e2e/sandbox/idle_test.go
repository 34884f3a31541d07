package sandbox

import (
	"fmt"
	"net/http"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
)

var withSleep = []string{"--pool-size=0", "--sleep-after=1s"}

func awaitAsleep(t *testing.T, s *harness.Server, count int) {
	t.Helper()
	harness.AwaitReply(t, s, "GET", "/metrics", http.StatusOK, fmt.Sprintf("cubby_sandboxes{state=\"asleep\"} %d\n", count))
}

func TestASandboxWithNoProcessSleepsUnnoticed(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: withSleep})
	busy := s.Create(t, harness.JSON{"timeout": 3600})
	busy.Run(t, harness.StartSleeper)
	// Its volume's room stays reserved only while it is awake.
	s.Create(t, harness.JSON{"timeout": 3600, "volumeMounts": users.Admin(t, s).NewMount()})
	idle := s.Create(t, harness.JSON{"timeout": 3600})
	files := "/dev/shm/a ~/b /tmp/c"
	idle.Run(t, "echo kept | tee "+files)

	for _, meanwhile := range []func(testing.TB){func(testing.TB) {}, s.Restart} {
		awaitAsleep(t, s, 1)
		meanwhile(t)
		harness.WantResponse(t, s, "GET", "/sandboxes/"+idle.ID, nil, http.StatusOK, `"state":"running"`)
		harness.WantResponse(t, s, "GET", "/sandboxes/"+idle.ID+"/metrics", nil, http.StatusOK, `"cpuUsedPct"`)
		harness.WantSleeper(t, busy, true)
		harness.AwaitStored(t, s, "machines", 2)
		harness.WantOutput(t, idle, "cat "+files, "kept\nkept\nkept")
	}
	busy.Run(t, "kill -9 -1 || true")
	awaitAsleep(t, s, 2)
	harness.AwaitStored(t, s, "machines", 1)
}

func TestAnInterpreterSleepsUntilItHasRunACell(t *testing.T) {
	t.Parallel()
	const template = "code-interpreter-v1"
	s := harness.Start(t, harness.Options{Flags: withSleep, Templates: []string{template}})
	cell := harness.JSON{"template": template, "session": "one", "code": "x = 6 * 7"}
	s.Call(t, "POST", "/api/execute", cell, nil)
	unused := s.Create(t, harness.JSON{"templateID": template, "timeout": 3600})
	harness.AwaitReply(t, s, "GET", "/sandboxes/"+unused.ID+"/logs", http.StatusOK, "Asleep")
	harness.AwaitStored(t, s, "machines", 1)
	awaitAsleep(t, s, 1)
	unused.Run(t, "pgrep -f ipykernel_[l]auncher")
}

func TestAnIdleTimeoutPausesAndTrafficResumes(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	for _, bad := range []harness.JSON{{"idleTimeoutMs": 5}, {"metadata": harness.JSON{"cubby.idleTimeoutMs": "2s"}}} {
		harness.WantResponse(t, s, "POST", "/sandboxes", bad, http.StatusBadRequest, "idleTimeoutMs")
	}
	working := s.Create(t, harness.JSON{"timeout": 1, "idleTimeoutMs": 3000})
	working.Run(t, "while :; do :; done &>/dev/null &")
	idle := s.Create(t, harness.JSON{"timeout": 1, "metadata": harness.JSON{"cubby.idleTimeoutMs": "3000"}})
	idle.Run(t, harness.StartSleeper)

	harness.AwaitReply(t, s, "GET", "/sandboxes/"+idle.ID, http.StatusOK, `"state":"paused"`)
	harness.WantResponse(t, s, "GET", "/sandboxes/"+idle.ID, nil, http.StatusOK, `"idleTimeoutMs":3000`)
	harness.WantResponse(t, s, "GET", "/sandboxes/"+working.ID, nil, http.StatusOK, `"state":"running"`)
	harness.WantSleeper(t, idle, true)
}
