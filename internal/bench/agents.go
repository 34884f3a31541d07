package bench

import (
	"context"
	"fmt"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

// The scripted AI agent handles a request in turns: it waits for its model, and
// then runs a command that builds on the files of the last.
const (
	agentTurns = 5
	agentTool  = "echo turn >>notes; wc -l <notes"
	// fatalTurn is the turn in which a trial of recovery loses its sandbox.
	fatalTurn = 3
	// stall keeps that turn's command going until the sandbox is killed.
	stall = "sleep 600"
)

// agentRequest is one request to the agent.
type agentRequest struct {
	think time.Duration
	// stalling, unless it is nil, makes the first try at fatalTurn hang, and is called just before.
	stalling func()
	// finished is called at the end of each turn.
	finished func(turn int)
}

type scriptedAgent func(context.Context, *server, agentRequest)

// The patterns, by name.
const (
	InSandbox = "in_sandbox"
	AsTool    = "as_tool"
)

var agents = map[string]scriptedAgent{InSandbox: agentInSandbox, AsTool: agentWithTool}

// agentProgram is the whole agent. It takes the seconds to think, the turns, the turn to stall in, and the two commands.
const agentProgram = `
import os, subprocess, sys, time
think, turns, fatal, tool, stall = sys.argv[1:]
for turn in range(1, int(turns) + 1):
    time.sleep(float(think))
    stalls = turn == int(fatal) and os.environ["CUBBY_TASK_ATTEMPT"] == "1"
    if stalls:
        print("stalling", flush=True)
    subprocess.run(["bash", "-lc", stall if stalls else tool], check=True)
`

// agentInSandbox runs as a task, which starts over if its sandbox dies.
func agentInSandbox(ctx context.Context, s *server, request agentRequest) {
	fatal := 0
	if request.stalling != nil {
		fatal = fatalTurn
	}
	task := must(s.SubmitTask(ctx, rest.NewTask{
		Command: fmt.Sprintf("python3 agent.py %f %d %d '%s' '%s'", request.think.Seconds(), agentTurns, fatal, agentTool, stall),
		Files:   []rest.ExecuteFile{{Path: "agent.py", Content: agentProgram}}, Artifacts: []string{"notes"}, Retries: 1,
	}, ""))
	var last rest.TaskEvent
	turn := 0
	check(s.TaskEvents(ctx, task.ID, client.TaskEventOptions{Follow: true}, func(event rest.TaskEvent) error {
		last = event
		for line := range strings.FieldsSeq(event.Data) {
			if line == "stalling" {
				request.stalling()
			} else if _, err := fmt.Sscan(line, &turn); err == nil {
				request.finished(turn)
			}
		}
		return nil
	}))
	expect(last.Status == rest.TaskStatusSucceeded && turn == agentTurns,
		"the agent's task is %s after turn %d", last.Status, turn)
}

// agentWithTool runs here and keeps its files, so it repeats only the call that lost its sandbox.
func agentWithTool(ctx context.Context, s *server, request agentRequest) {
	var files []rest.ExecuteFile
	for turn := 1; turn <= agentTurns; turn++ {
		check(wait.For(ctx, request.think))
		if request.stalling != nil && turn == fatalTurn {
			request.stalling()
			response, err := s.Execute(ctx, rest.ExecuteRequest{Command: stall, Files: files})
			expect(err != nil, "a call outlived its sandbox: %+v", response)
		}
		response := must(s.Execute(ctx, rest.ExecuteRequest{Command: agentTool, Files: files, Artifacts: []string{"notes"}}))
		expect(response.Stdout == fmt.Sprintln(turn), "turn %d gave %+v", turn, response)
		files = response.Artifacts
		request.finished(turn)
	}
}
