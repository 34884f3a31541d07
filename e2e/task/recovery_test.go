package task

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func TestTasksEndOnceWhileTheServerIsKilledAtRandom(t *testing.T) {
	const count, lines = 200, 2000
	server := harness.Start(t, harness.Options{Flags: []string{"--max-tasks", "8"}})
	u := users.NewTasks(t, server)
	api, err := client.New(server.URL, harness.APIKey)
	u.Same(err, nil)
	defer api.Close()

	ids, followed := make([]string, count), make([][]rest.TaskEvent, count)
	var ended atomic.Int32
	var submitters sync.WaitGroup
	next := make(chan int, count)
	for n := range count {
		next <- n
	}
	close(next)
	for range 16 {
		submitters.Go(func() {
			for n := range next {
				request := rest.NewTask{Artifacts: []string{"runs"}, Command: fmt.Sprintf(
					`echo %d >>runs; for part in 0 1 2 3; do seq $((part*500+1)) $((part*500+500)); sleep 0.0%d; done; `+
						`echo %[1]d >&2`, n, n%10)}
				task, err := api.SubmitTask(t.Context(), request, fmt.Sprint("task-", n))
				for ; err != nil && slices.Contains([]int{0, 503}, client.Status(err)) &&
					t.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
					task, err = api.SubmitTask(t.Context(), request, fmt.Sprint("task-", n))
				}
				ids[n] = task.ID
				if err := cmp.Or(err, api.TaskEvents(t.Context(), task.ID, client.TaskEventOptions{Follow: true},
					func(event rest.TaskEvent) error {
						followed[n] = append(followed[n], event)
						return nil
					})); err != nil && t.Context().Err() == nil {
					t.Errorf("task %d: %v", n, err)
				}
				ended.Add(1)
			}
		})
	}
	// Kills follow progress, so that there are about as many on any machine.
	random, kills := rand.New(rand.NewPCG(7, 7)), 0
	for ; ended.Load() < count; kills++ {
		due := min(ended.Load()+random.Int32N(14), count)
		harness.Eventually(t, func() error {
			if ended.Load() < due {
				return errors.New("the tasks have stalled")
			}
			return nil
		})
		time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
		server.Kill9(t)
		server.Restart(t)
	}
	submitters.Wait()
	t.Logf("the server was killed %d times", kills)

	listed, err := api.Tasks(t.Context(), "")
	u.Same([]any{len(listed), err, kills >= 5}, []any{count, nil, true})
	for n, id := range ids {
		task := u.Get(id)
		u.Same([]any{task.Status, task.Error, task.Attempt}, []any{"succeeded", nil, 1})
		for _, events := range [][]rest.TaskEvent{followed[n], u.Events(id, "")} {
			u.Same(statusesIn(events), "queued running succeeded")
			u.Same(users.OutputIn(events, "stdout")+users.OutputIn(events, "stderr"),
				users.NumberLines(1, lines)+users.NumberLines(n, n))
			u.Same(events[len(events)-1].ID, len(events))
		}
		u.Same(string(u.Replies(200, "", "GET", task.Artifacts[0].URL, nil).Body), users.NumberLines(n, n))
		// With one create, and one line in the artifact, the command ran once.
		log := u.Replies(200, "", "GET", "/sandboxes/"+task.SandboxID+"/logs", nil)
		u.Same(strings.Count(string(log.Body), `"message":"Created from template`), 1)
	}
	u.Same(server.List(t), []string{})
	server.Stop(t) // This fails if a process, mount or cgroup is left.
}

func TestTasksOutlastTheServer(t *testing.T) {
	server := harness.Start(t, harness.Options{Flags: []string{"--max-tasks", "3", "--pool-size", "0"}})
	t.Run("a clean restart", func(t *testing.T) {
		u := users.NewTasks(t, server)
		task := u.Submit(harness.JSON{"session": "s", "command": "echo before; " + users.AwaitGo + "; echo after"})
		waiting := u.Submit(harness.JSON{"session": "s", "command": "ls /tmp/go"})
		u.Prints(task.ID, "before")
		server.Restart(t)
		u.Proceed(task.ID)
		_, output := u.Ends(task.ID, "succeeded")
		u.Same(output, "before\nafter\n")
		u.Ends(waiting.ID, "succeeded")
		u.Replies(204, "", "DELETE", "/api/tasks/sessions/s", nil)
	})
	t.Run("deadlines that pass while it is down", func(t *testing.T) {
		u := users.NewTasks(t, server)
		deadline := time.Now().Add(8 * time.Second)
		timed := func(command string) string {
			return u.Submit(harness.JSON{
				"command": "echo begun; " + command, "deadline": deadline, "artifacts": []string{"result"},
			}).ID
		}
		quick := timed(fmt.Sprintf("until [ $EPOCHSECONDS -ge %d ]; do sleep .1; done; seq 100000; touch result",
			deadline.Unix()-2))
		slow, _ := timed("sleep 300"), timed("sleep 300")
		queued := timed("true")
		u.Prints(quick, "begun")
		u.Prints(slow, "begun")
		u.Same(strings.Contains(u.Get(queued).WaitingFor, "--max-tasks"), true)
		server.Kill9(t)
		time.Sleep(time.Until(deadline))
		server.Restart(t)
		_, output := u.Ends(quick, "succeeded")
		u.Same(output, "begun\n"+users.NumberLines(1, 100000))
		u.Ends(slow, "timed_out")
		never, _ := u.Ends(queued, "timed_out")
		u.Same(never.StartedAt == nil, true)
	})
	t.Run("machines that die while it is down", func(t *testing.T) {
		u := users.NewTasks(t, server)
		command := "echo begun; [ $CUBBY_TASK_ATTEMPT = 2 ] || sleep 300"
		once, twice := u.Submit(harness.JSON{"command": command}), u.Submit(harness.JSON{"command": command, "retries": 1})
		u.Prints(once.ID, "begun")
		u.Prints(twice.ID, "begun")
		server.Kill9(t)
		harness.Eventually(t, func() (err error) {
			for pid := range harness.FootprintOf(server.DataDir).Processes {
				err = errors.Join(fmt.Errorf("process %d of the test's server ran on", pid), unix.Kill(pid, unix.SIGKILL))
			}
			return err
		})
		server.Restart(t)
		task, _ := u.Ends(once.ID, "sandbox_lost")
		u.Blames(task, "stopped while the server was down")
		u.Ends(twice.ID, "succeeded")
	})
	t.Run("results go at the end of their retention", func(t *testing.T) {
		u := users.NewTasks(t, server)
		stored := func() []string {
			folders, _ := filepath.Glob(filepath.Join(server.DataDir, "blobs", "tasks", "*", "*"))
			return folders
		}
		task, _ := u.Runs(harness.JSON{"command": "echo hi >a", "artifacts": []string{"a"}}, "succeeded")
		u.Same(slices.ContainsFunc(stored(), func(folder string) bool { return filepath.Base(folder) == task.ID }), true)
		server.Options.Flags = []string{"--task-retention", "1s"}
		server.Restart(t)
		harness.Eventually(t, func() error {
			if left := stored(); len(left) > 0 {
				return fmt.Errorf("%w: %s", os.ErrExist, left)
			}
			return nil
		})
		u.Replies(200, "[]", "GET", "/api/tasks", nil)
	})
}

func TestATaskWaitsForRoom(t *testing.T) {
	u := users.NewTasks(t, harness.Start(t, harness.Options{Flags: []string{"--overcommit", "1", "--pool-size", "0"}}))
	// Each of these reserves more than half of the disk that is free.
	var disk unix.Statfs_t
	u.Same(unix.Statfs(u.Server.DataDir, &disk), nil)
	big := harness.JSON{"templateID": "base", "memoryMB": 128, "diskSizeMB": int(disk.Bavail*uint64(disk.Bsize)>>20) * 2 / 3}
	var hogs []rest.Sandbox
	for {
		reply, err := u.Server.Try("POST", "/api/sandboxes", big)
		u.Same(err, nil)
		if reply.Status != 201 {
			break
		}
		hogs = append(hogs, rest.Sandbox{})
		u.Same(json.Unmarshal(reply.Body, &hogs[len(hogs)-1]), nil)
	}
	id := u.Submit(harness.JSON{"command": "true", "memoryMB": big["memoryMB"], "diskSizeMB": big["diskSizeMB"]}).ID
	u.WaitsFor(id, "no room")
	u.Replies(204, "", "DELETE", "/sandboxes/"+hogs[0].SandboxID, nil)
	u.Ends(id, "succeeded")
}
