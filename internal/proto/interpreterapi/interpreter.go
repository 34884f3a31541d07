// Package interpreterapi holds the request and response bodies of the code interpreter's routes, as E2B's SDKs define
// them.
package interpreterapi

import "encoding/json"

// Cell is the body of POST /execute. With neither a context nor a language, it is Python.
type Cell struct {
	Code string `json:"code"`
	// ContextID names the context to run in.
	ContextID string `json:"context_id,omitempty"`
	// Language selects that language's default context.
	Language string `json:"language,omitempty"`
	// Env holds variables for this cell alone.
	Env map[string]string `json:"env_vars,omitempty"`
}

// Context is the state of one Jupyter kernel, which lasts from cell to cell.
type Context struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

// EventType says which fields of an Event are set.
type EventType string

const (
	TypeCount     EventType = "number_of_executions"
	TypeStdout    EventType = "stdout"
	TypeStderr    EventType = "stderr"
	TypeResult    EventType = "result"
	TypeError     EventType = "error"
	TypeKeepalive EventType = "keepalive"
	TypeEnd       EventType = "end_of_execution"
)

// Event is one line of the response to POST /execute.
type Event struct {
	Type  EventType `json:"type"`
	Count int       `json:"execution_count,omitempty"`
	// Text is a piece of output, or a result as plain text.
	Text      *string `json:"text,omitempty"`
	Timestamp string  `json:"timestamp,omitempty"`
	*Formats
	*Error
}

// Formats are the representations of a result besides plain text. Images and PDF are in base64.
type Formats struct {
	// Main is true for the value of the cell's last expression, and false for what it displays.
	Main       bool   `json:"is_main_result"`
	HTML       string `json:"html,omitempty"`
	Markdown   string `json:"markdown,omitempty"`
	LaTeX      string `json:"latex,omitempty"`
	SVG        string `json:"svg,omitempty"`
	JavaScript string `json:"javascript,omitempty"`
	PNG        string `json:"png,omitempty"`
	JPEG       string `json:"jpeg,omitempty"`
	PDF        string `json:"pdf,omitempty"`

	JSON json.RawMessage `json:"json,omitempty"`
	// Data is a data frame, as lists of values by column.
	Data  json.RawMessage `json:"data,omitempty"`
	Chart json.RawMessage `json:"chart,omitempty"`
	// Extra holds every other representation, by MIME type.
	Extra map[string]json.RawMessage `json:"extra,omitempty"`
}

// Result is a cell's value or displayed object, in all its representations.
type Result struct {
	Text string `json:"text,omitempty"`
	Formats
}

// Error is why a cell failed.
type Error struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}
