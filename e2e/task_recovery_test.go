package e2e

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
	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func TestTasksEndOnceWhileTheServerIsKilledAtRandom(t *testing.T) {
	const count, lines = 200, 2000
	server := harness.Start(t, harness.Options{Flags: []string{"--max-tasks", "8"}})
	u := taskUser{t, server}
	api, err := client.New(server.URL, harness.APIKey)
	u.same(err, nil)
	defer api.Close()

	ids, followed := make([]string, count), make([][]rest.TaskEvent, count)
	var ended atomic.Int32
	var users sync.WaitGroup
	next := make(chan int, count)
	for n := range count {
		next <- n
	}
	close(next)
	for range 16 {
		users.Go(func() {
			for n := range next {
				request := rest.NewTask{Artifacts: []string{"runs"}, Command: fmt.Sprintf(
					`echo %d >>runs; for part in 0 1 2 3; do seq $((part*500+1)) $((part*500+500)); sleep 0.0%d; done; echo %[1]d >&2`, n, n%10)}
				task, err := api.SubmitTask(t.Context(), request, fmt.Sprint("task-", n))
				for ; err != nil && slices.Contains([]int{0, 503}, client.Status(err)) && t.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
					task, err = api.SubmitTask(t.Context(), request, fmt.Sprint("task-", n))
				}
				ids[n] = task.ID
				if err := cmp.Or(err, api.TaskEvents(t.Context(), task.ID, client.TaskEventOptions{Follow: true}, func(event rest.TaskEvent) error {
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
	users.Wait()
	t.Logf("the server was killed %d times", kills)

	listed, err := api.Tasks(t.Context(), "")
	u.same([]any{len(listed), err, kills >= 5}, []any{count, nil, true})
	for n, id := range ids {
		task := u.get(id)
		u.same([]any{task.Status, task.Error, task.Attempt}, []any{"succeeded", nil, 1})
		for _, events := range [][]rest.TaskEvent{followed[n], u.events(id, "")} {
			u.same(statusesIn(events), "queued running succeeded")
			u.same(outputIn(events, "stdout")+outputIn(events, "stderr"), numberLines(1, lines)+numberLines(n, n))
			u.same(events[len(events)-1].ID, len(events))
		}
		u.same(string(u.answers(200, "", "GET", task.Artifacts[0].URL, nil).Body), numberLines(n, n))
		// With one create, and one line in the artifact, the command ran once.
		log := u.answers(200, "", "GET", "/sandboxes/"+task.SandboxID+"/logs", nil)
		u.same(strings.Count(string(log.Body), `"message":"Created from template`), 1)
	}
	u.same(server.List(t), []string{})
	server.Stop(t) // This fails if a process, mount or cgroup is left.
}

func TestTasksOutlastTheServer(t *testing.T) {
	server := harness.Start(t, harness.Options{Flags: []string{"--max-tasks", "3", "--pool-size", "0"}})
	t.Run("a clean restart", func(t *testing.T) {
		u := taskUser{t, server}
		task := u.submit(harness.JSON{"session": "s", "command": "echo before; " + awaitGo + "; echo after"})
		waiting := u.submit(harness.JSON{"session": "s", "command": "ls /tmp/go"})
		u.prints(task.ID, "before")
		server.Restart(t)
		u.proceed(task.ID)
		_, output := u.ends(task.ID, "succeeded")
		u.same(output, "before\nafter\n")
		u.ends(waiting.ID, "succeeded")
		u.answers(204, "", "DELETE", "/api/tasks/sessions/s", nil)
	})
	t.Run("deadlines that pass while it is down", func(t *testing.T) {
		u := taskUser{t, server}
		deadline := time.Now().Add(8 * time.Second)
		timed := func(command string) string {
			return u.submit(harness.JSON{"command": "echo begun; " + command, "deadline": deadline, "artifacts": []string{"result"}}).ID
		}
		quick := timed(fmt.Sprintf("until [ $EPOCHSECONDS -ge %d ]; do sleep .1; done; seq 100000; touch result", deadline.Unix()-2))
		slow, _ := timed("sleep 300"), timed("sleep 300")
		queued := timed("true")
		u.prints(quick, "begun")
		u.prints(slow, "begun")
		u.same(strings.Contains(u.get(queued).WaitingFor, "--max-tasks"), true)
		server.Kill9(t)
		time.Sleep(time.Until(deadline))
		server.Restart(t)
		_, output := u.ends(quick, "succeeded")
		u.same(output, "begun\n"+numberLines(1, 100000))
		u.ends(slow, "timed_out")
		never, _ := u.ends(queued, "timed_out")
		u.same(never.StartedAt == nil, true)
	})
	t.Run("machines that die while it is down", func(t *testing.T) {
		u := taskUser{t, server}
		command := "echo begun; [ $CUBBY_TASK_ATTEMPT = 2 ] || sleep 300"
		once, twice := u.submit(harness.JSON{"command": command}), u.submit(harness.JSON{"command": command, "retries": 1})
		u.prints(once.ID, "begun")
		u.prints(twice.ID, "begun")
		server.Kill9(t)
		harness.Eventually(t, func() (err error) {
			for pid := range harness.FootprintOf(server.DataDir).Processes {
				err = errors.Join(fmt.Errorf("process %d of the test's server ran on", pid), unix.Kill(pid, unix.SIGKILL))
			}
			return err
		})
		server.Restart(t)
		task, _ := u.ends(once.ID, "sandbox_lost")
		u.blames(task, "stopped while the server was down")
		u.ends(twice.ID, "succeeded")
	})
	t.Run("results go at the end of their retention", func(t *testing.T) {
		u := taskUser{t, server}
		stored := func() []string {
			folders, _ := filepath.Glob(filepath.Join(server.DataDir, "blobs", "tasks", "*", "*"))
			return folders
		}
		task, _ := u.runs(harness.JSON{"command": "echo hi >a", "artifacts": []string{"a"}}, "succeeded")
		u.same(slices.ContainsFunc(stored(), func(folder string) bool { return filepath.Base(folder) == task.ID }), true)
		server.Options.Flags = []string{"--task-retention", "1s"}
		server.Restart(t)
		harness.Eventually(t, func() error {
			if left := stored(); len(left) > 0 {
				return fmt.Errorf("%w: %s", os.ErrExist, left)
			}
			return nil
		})
		u.answers(200, "[]", "GET", "/api/tasks", nil)
	})
}

func TestATaskWaitsForRoom(t *testing.T) {
	u := taskUser{t, harness.Start(t, harness.Options{Flags: []string{"--overcommit", "1", "--pool-size", "0"}})}
	// Each of these is promised more than half of the disk that is free.
	var disk unix.Statfs_t
	u.same(unix.Statfs(u.server.DataDir, &disk), nil)
	big := harness.JSON{"templateID": "base", "memoryMB": 128, "diskSizeMB": int(disk.Bavail*uint64(disk.Bsize)>>20) * 2 / 3}
	var hogs []rest.Sandbox
	for {
		reply, err := u.server.Try("POST", "/api/sandboxes", big)
		if u.same(err, nil); reply.Status != 201 {
			break
		}
		hogs = append(hogs, rest.Sandbox{})
		u.same(json.Unmarshal(reply.Body, &hogs[len(hogs)-1]), nil)
	}
	id := u.submit(harness.JSON{"command": "true", "memoryMB": big["memoryMB"], "diskSizeMB": big["diskSizeMB"]}).ID
	u.waitsFor(id, "no room")
	u.answers(204, "", "DELETE", "/sandboxes/"+hogs[0].SandboxID, nil)
	u.ends(id, "succeeded")
}
