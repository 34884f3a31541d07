package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"cubby/internal/client"
)

// effect is what a tool may do, from which clients decide whether to ask a person.
type effect int

const (
	reads effect = 1 << iota
	adds
	destroys
	// repeatable tools change nothing when they are called again.
	repeatable
	reachesOut

	runsCode = destroys | reachesOut
)

type tool struct {
	name, title string
	effect      effect
	description string
}

// A result is shown as indented JSON, unless it has one of these methods.
type (
	worded      interface{ text() string }
	illustrated interface{ pictures() []sdk.Content }
	// A result that failed is an error that still has output to show.
	fallible interface{ failed() bool }
)

func add[In, Out any](s *sdk.Server, t tool, run func(caller, context.Context, In) (Out, error)) {
	described := &sdk.Tool{
		Name: t.name, Title: t.title, Description: t.description, InputSchema: inputSchema[In](),
		Annotations: &sdk.ToolAnnotations{
			ReadOnlyHint:    t.effect&reads != 0,
			DestructiveHint: new(t.effect&destroys != 0),
			IdempotentHint:  t.effect&(reads|repeatable) != 0,
			OpenWorldHint:   new(t.effect&reachesOut != 0),
		},
	}
	sdk.AddTool(s, described, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		out, err := run(ctx.Value(callerKey{}).(caller), ctx, in)
		if err != nil {
			text := &sdk.TextContent{Text: "Error: " + clip(err.Error(), maxStreamBytes)}
			return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{text}}, out, nil
		}
		return present(out), out, nil
	})
}

func present(out any) *sdk.CallToolResult {
	text := &sdk.TextContent{}
	if result, ok := out.(worded); ok {
		text.Text = result.text()
	} else {
		text.Text = indented(out)
	}
	shown := &sdk.CallToolResult{Content: []sdk.Content{text}}
	if result, ok := out.(illustrated); ok {
		shown.Content = append(shown.Content, result.pictures()...)
	}
	if result, ok := out.(fallible); ok {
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

// sentence is the result of a tool that has only a confirmation to give.
type sentence struct {
	Message string `json:"message"`
}

func (s sentence) text() string { return s.Message }

func say(format string, args ...any) sentence { return sentence{fmt.Sprintf(format, args...)} }

// inputSchema adds what the tags default, enum, min and max say. No number may
// be negative, and no required text empty, unless min says so.
func inputSchema[In any]() *jsonschema.Schema {
	schema, err := jsonschema.For[In](nil)
	if err != nil {
		panic(err)
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[In]()) {
		name, optional, _ := strings.Cut(field.Tag.Get("json"), ",")
		property := schema.Properties[name]
		if property == nil {
			continue
		}
		// Several models' APIs refuse a list of types, here null and one other.
		if len(property.Types) > 0 {
			property.Type, property.Types = property.Types[len(property.Types)-1], nil
		}
		fallback := field.Tag.Get("default")
		switch property.Type {
		case "integer":
			least, _ := strconv.ParseFloat(field.Tag.Get("min"), 64)
			most, _ := strconv.ParseFloat(cmp.Or(field.Tag.Get("max"), "1e12"), 64)
			property.Minimum, property.Maximum = &least, &most
		case "string":
			if optional == "" && field.Tag.Get("min") != "0" {
				property.MinLength = new(1)
			}
			if fallback != "" {
				fallback = strconv.Quote(fallback)
			}
			for choice := range strings.FieldsSeq(field.Tag.Get("enum")) {
				property.Enum = append(property.Enum, choice)
			}
		}
		if fallback != "" {
			property.Default = json.RawMessage(fallback)
		}
	}
	return schema
}

// target is the parameter that most tools begin with.
type target struct {
	SandboxID string `json:"sandboxId" jsonschema:"The id from sandbox_create or sandbox_list"`
}

func (t target) id() string { return t.SandboxID }

// inside makes a tool of a function that works in a running sandbox.
func inside[In interface{ id() string }, Out any](run func(context.Context, *client.Sandbox, In) (Out, error)) func(caller, context.Context, In) (Out, error) {
	return func(c caller, ctx context.Context, in In) (out Out, err error) {
		info, err := c.running(ctx, in.id())
		if err != nil {
			return out, err
		}
		return run(ctx, c.api.Sandbox(info.SandboxID, info.EnvdAccessToken), in)
	}
}
