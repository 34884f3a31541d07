package servicetest_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/runtime/fake"
	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/processpb"
	"cubby/internal/service/servicetest"
	"cubby/internal/util/agentstream"
)

func agentOf(t *testing.T, s *servicetest.Server, box model.Sandbox) *agentclient.Client {
	t.Helper()
	agent, err := s.Manager.Agent(t.Context(), box)
	if err != nil {
		t.Fatal(err)
	}
	return agent
}

func TestAScriptedCommandRunsOnTheRealClock(t *testing.T) {
	s := servicetest.New(t)
	s.Fake.Script("make", fake.Command{Stdout: "out ", Stderr: "err", Files: map[string]string{"dist/a": "A"}, Exit: 3})
	agent := agentOf(t, s, s.Create(model.Settings{}))
	var output strings.Builder
	err := agent.Run(t.Context(), agentclient.Command{Text: "make all", Output: &output})
	if exit, ok := errors.AsType[*agentclient.ExitError](err); !ok || exit.Code != 3 || output.String() != "out err" {
		t.Fatalf("got %q and %v", output.String(), err)
	}
	names, missed := workdir.Dir{Agent: agent}.Find(t.Context(), []string{"dist", "*.log"})
	if !slices.Equal(names, []string{"dist/a"}) || len(missed) != 1 {
		t.Errorf("found %v, and missed %v", names, missed)
	}
}

func TestAJobOutlivesARestartAndACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := servicetest.New(t)
		s.Fake.Script("work", fake.Command{Stdout: "first ", Duration: time.Minute, LastStdout: "last"})
		box := s.Create(model.Settings{})
		start := &jobpb.StartRequest{Key: "job", Process: &processpb.ProcessConfig{Cmd: "work"}}
		if _, err := agentOf(t, s, box).Jobs.Start(t.Context(), start); err != nil {
			t.Fatal(err)
		}
		s.Restart()
		time.Sleep(time.Second)
		s.Crash()

		var output []byte
		end, err := agentstream.ReadJob(t.Context(), agentOf(t, s, box).Jobs, &jobpb.ReadRequest{Key: "job", Follow: true},
			agentstream.JobOutput{Chunk: func(chunk *jobpb.ReadResponse_Chunk) error {
				output = append(output, chunk.GetData()...)
				return nil
			}})
		if err != nil || !end.GetExited() || string(output) != "first last" || len(s.Fake.Ran("work")) != 1 {
			t.Errorf("got %q, %v and %v", output, end, err)
		}
	})
}
