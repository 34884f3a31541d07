package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"cubby/internal/client"
)

// effect is what a tool may do, from which clients decide whether to ask a person.
type effect int

const (
	readOnly effect = 1 << iota
	additive
	destructive
	// idempotent tools change nothing when they are called again.
	idempotent
	openWorld

	runsCode = destructive | openWorld
)

type tool struct {
	name, title string
	effect      effect
	description string
}

// A result is shown as indented JSON, unless it has one of these methods.
type (
	textResult  interface{ text() string }
	imageResult interface{ imageContent() []sdk.Content }
	// An exitResult that failed is an error that still has output to show.
	exitResult interface{ failed() bool }
)

type (
	toolFunc[In, Out any]    = func(caller, context.Context, In) (Out, error)
	sandboxFunc[In, Out any] = func(context.Context, *client.Sandbox, In) (Out, error)
	sandboxInput             interface{ id() string }
)

func add[In, Out any](s *sdk.Server, t tool, run toolFunc[In, Out]) {
	described := &sdk.Tool{
		Name: t.name, Title: t.title, Description: t.description, InputSchema: inputSchema[In](),
		Annotations: &sdk.ToolAnnotations{
			ReadOnlyHint:    t.effect&readOnly != 0,
			DestructiveHint: new(t.effect&destructive != 0),
			IdempotentHint:  t.effect&(readOnly|idempotent) != 0,
			OpenWorldHint:   new(t.effect&openWorld != 0),
		},
	}
	sdk.AddTool(s, described, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		out, err := run(ctx.Value(callerKey{}).(caller), ctx, in)
		if err != nil {
			text := &sdk.TextContent{Text: "Error: " + truncate(err.Error(), maxStreamBytes)}
			return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{text}}, out, nil
		}
		return toolResult(out), out, nil
	})
}

func toolResult(out any) *sdk.CallToolResult {
	text := &sdk.TextContent{}
	if result, ok := out.(textResult); ok {
		text.Text = result.text()
	} else {
		text.Text = indented(out)
	}
	shown := &sdk.CallToolResult{Content: []sdk.Content{text}}
	if result, ok := out.(imageResult); ok {
		shown.Content = append(shown.Content, result.imageContent()...)
	}
	if result, ok := out.(exitResult); ok {
		shown.IsError = result.failed()
	}
	return shown
}

func indented(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // The SDK encodes the same value next, and reports a failure.
	return strings.TrimSuffix(text.String(), "\n")
}

// confirmation is the result of a tool that only reports success.
type confirmation struct {
	Message string `json:"message"`
}

func (s confirmation) text() string { return s.Message }

func confirm(format string, args ...any) confirmation {
	return confirmation{fmt.Sprintf(format, args...)}
}

// target is the parameter that most tools begin with.
type target struct {
	SandboxID string `json:"sandboxId" jsonschema:"The id from sandbox_create or sandbox_list"`
}

func (t target) id() string { return t.SandboxID }

// inSandbox makes a tool of a function that works in a running sandbox.
func inSandbox[In sandboxInput, Out any](run sandboxFunc[In, Out]) toolFunc[In, Out] {
	return func(c caller, ctx context.Context, in In) (out Out, err error) {
		info, err := c.running(ctx, in.id())
		if err != nil {
			return out, err
		}
		return run(ctx, c.api.Sandbox(info.SandboxID, info.EnvdAccessToken), in)
	}
}
