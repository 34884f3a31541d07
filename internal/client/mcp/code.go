package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"cubby/internal/client"
	"cubby/internal/proto/interpreterapi"
	"cubby/internal/proto/rest"
)

const (
	// maxImages and maxImageBytes keep a result within what models' APIs take.
	maxImages     = 20
	maxImageBytes = 3_500_000
)

func addCodeTools(s *sdk.Server) {
	add(s, tool{"sandbox_run_code", "Run a code cell", runsCode,
		"Run code as a notebook cell: variables last from call to call, and plots come back as images. " +
			"The sandbox must be created with templateId code-interpreter-v1."}, inside(runCode))
	add(s, tool{"execute_in_sandbox", "Run once in a new sandbox", runsCode,
		"Run a shell command, or code, in a new sandbox that is deleted afterwards. Takes input files, and returns plots and chosen files. " +
			"Calls that name one session share a sandbox."}, caller.executeOnce)
}

// shown is what code displayed.
type shown struct {
	Results        []string `json:"results" jsonschema:"The text of each thing displayed, and last the value of the final expression"`
	ResultsOmitted int      `json:"resultsOmitted,omitempty"`
	Images         int      `json:"images,omitempty" jsonschema:"How many pictures follow as image content"`
	ImagesOmitted  int      `json:"imagesOmitted,omitempty" jsonschema:"How many were too large, too many or damaged"`
	images         []sdk.Content
}

func (s shown) pictures() []sdk.Content { return s.images }

// show takes results. fit cuts a text to a limit.
func (s *shown) show(results []interpreterapi.Result, fit func(text string, limit int) string) {
	s.Results = []string{}
	left := maxStreamBytes
	for i, result := range results {
		if picture := cmp.Or(result.PNG, result.JPEG); picture != "" {
			data, _ := base64.StdEncoding.DecodeString(picture)
			s.addImage(data)
		}
		// The last is the cell's value, which earlier displays must not crowd out.
		if last := i == len(results)-1; !last && (left < maxStreamBytes/2 || len(s.Results) == maxEntries-1) {
			s.ResultsOmitted++
			continue
		}
		text := fit(cmp.Or(result.Markdown, string(result.JSON), result.Text, result.HTML, result.LaTeX, result.SVG), maxStreamBytes/2)
		s.Results, left = append(s.Results, text), left-len(text)
	}
}

// addImage goes by the bytes, since a model's API refuses a whole request over one mislabelled picture.
func (s *shown) addImage(data []byte) bool {
	switch kind := http.DetectContentType(data); kind {
	case "image/png", "image/jpeg", "image/gif", "image/webp":
		if len(data) <= maxImageBytes && s.Images < maxImages {
			s.images = append(s.images, &sdk.ImageContent{Data: data, MIMEType: kind})
			s.Images++
			return true
		}
	}
	s.ImagesOmitted++
	return false
}

type codeError struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback,omitempty"`
}

func clipError(name, value, traceback string) *codeError {
	return &codeError{clip(name, maxLineBytes), clip(value, maxStreamBytes/10), clip(traceback, maxStreamBytes/5)}
}

type cellInput struct {
	target
	Code      string            `json:"code"`
	Language  string            `json:"language,omitempty" default:"python" jsonschema:"python, javascript, typescript, bash, or another that the template has"`
	Envs      map[string]string `json:"envs,omitempty" jsonschema:"Variables for this cell"`
	TimeoutMs int64             `json:"timeoutMs,omitempty" default:"120000" jsonschema:"The cell is interrupted after this long, and its variables are kept; 0 means never"`
}

type cellOutcome struct {
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	shown
	Error *codeError `json:"error,omitempty"`
}

func (o cellOutcome) failed() bool { return o.Error != nil }

func runCode(ctx context.Context, sandbox *client.Sandbox, in cellInput) (out cellOutcome, err error) {
	limited := ctx
	if in.TimeoutMs > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, milliseconds(in.TimeoutMs))
		defer cancel()
	}
	cell, err := sandbox.RunCode(limited, client.Cell{Code: in.Code, Language: in.Language, Env: in.Envs})
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		out.Error = &codeError{Name: "Timeout", Value: fmt.Sprintf("the cell was interrupted after %v", milliseconds(in.TimeoutMs))}
	case errors.Is(err, client.ErrTooMuchOutput):
		out.Error = &codeError{Name: "TooMuchOutput", Value: err.Error()}
	case err != nil:
		return out, err
	case cell.Error != nil:
		out.Error = clipError(cell.Error.Name, cell.Error.Value, cell.Error.Traceback)
	}
	// A cell has no log to page through, so what is cut goes to a file.
	fit := func(text string, limit int) string {
		return clipWith(text, limit, func(kept int) string {
			path := "/tmp/cell-output-" + strings.ToLower(rand.Text()[:8]) + ".txt"
			if err := sandbox.Upload(ctx, path, strings.NewReader(text)); err != nil {
				return "The rest could not be saved: " + clip(err.Error(), maxLineBytes)
			}
			return fmt.Sprintf("sandbox_file_read reads on with path %s and offset %d", path, kept)
		})
	}
	out.Stdout, out.Stderr = fit(cell.Stdout, maxStreamBytes), fit(cell.Stderr, maxStreamBytes)
	results := make([]interpreterapi.Result, len(cell.Results))
	for i, result := range cell.Results {
		results[i] = interpreterapi.Result(result)
	}
	out.show(results, fit)
	return out, nil
}

type onceInput struct {
	Command   string             `json:"command,omitempty" jsonschema:"Text for bash. Give this or code"`
	Code      string             `json:"code,omitempty"`
	Language  string             `json:"language,omitempty" jsonschema:"Of code: python (the default), javascript, typescript or bash"`
	Files     []rest.ExecuteFile `json:"files,omitempty" jsonschema:"Files to write first, relative to the working directory. encoding is text (the default) or base64"`
	Artifacts []string           `json:"artifacts,omitempty" jsonschema:"Paths or globs of the files to return. Pictures come back as images"`
	Envs      map[string]string  `json:"envs,omitempty"`
	TimeoutMs int64              `json:"timeoutMs,omitempty" min:"1" jsonschema:"How long it may run; 30000 by default"`
	Profile   string             `json:"profile,omitempty" jsonschema:"The trust profile, which decides what the sandbox may reach"`
	Template  string             `json:"template,omitempty"`
	Runtime   string             `json:"runtime,omitempty" jsonschema:"What isolates it: container, gvisor or microvm. By default the profile's or the template's"`
	Session   string             `json:"session,omitempty" jsonschema:"A name of your choice, to keep files and variables between calls"`
	Cleanup   string             `json:"cleanup,omitempty" enum:"after_each_call after_each_agent periodic" jsonschema:"When a session's sandbox is replaced"`
}

type onceOutcome struct {
	ExitCode int `json:"exitCode"`
	cellOutcome
	TimedOut         bool                   `json:"timedOut,omitempty"`
	Artifacts        []rest.ExecuteFile     `json:"artifacts"`
	ArtifactsOmitted []rest.ExecuteOmission `json:"artifactsOmitted,omitempty"`
	SandboxID        string                 `json:"sandboxId" jsonschema:"While a session lasts, the other tools take it"`
	NewSandbox       bool                   `json:"newSandbox"`
}

func (o onceOutcome) failed() bool { return o.ExitCode != 0 }

func (c caller) executeOnce(ctx context.Context, in onceInput) (out onceOutcome, err error) {
	request := rest.ExecuteRequest{
		Command: in.Command, Code: in.Code, Language: in.Language, Files: in.Files, Artifacts: in.Artifacts, Envs: in.Envs,
		Profile: in.Profile, Template: in.Template, Runtime: in.Runtime, Session: in.Session, Cleanup: in.Cleanup,
	}
	if in.TimeoutMs > 0 {
		request.TimeoutMs = &in.TimeoutMs
	}
	ran, err := c.api.Execute(ctx, request)
	if err != nil {
		return out, err
	}
	out = onceOutcome{ExitCode: ran.ExitCode, TimedOut: ran.TimedOut, SandboxID: ran.SandboxID, NewSandbox: ran.NewSandbox}
	out.Stdout, out.Stderr = recut(ran.Stdout, ran.StdoutOmittedBytes), recut(ran.Stderr, ran.StderrOmittedBytes)
	out.show(ran.Results, clip)
	out.ResultsOmitted += ran.ResultsOmitted
	if ran.Error != nil {
		out.Error = clipError(ran.Error.Name, ran.Error.Value, ran.Error.Traceback)
	}
	out.attach(ran.Artifacts, ran.ArtifactsOmitted)
	return out, nil
}

// recut shortens a stream from whose middle the server may have cut already.
func recut(text string, omitted int64) string {
	if len(text) <= maxStreamBytes {
		return text
	}
	total := int64(len(text))
	if omitted > 0 {
		total += omitted - int64(len(fmt.Sprintf("\n[%d bytes omitted]\n", omitted)))
	}
	return joinEnds([]byte(text[:maxStreamBytes/2]), []byte(text[len(text)-maxStreamBytes/2:]), total, func(int) string {
		return "To see all, name a session, write the output to a file, and use sandbox_file_read or sandbox_file_search"
	})
}

// attach gives the artifacts, which share the room of one file.
func (o *onceOutcome) attach(files []rest.ExecuteFile, omitted []rest.ExecuteOmission) {
	o.Artifacts = []rest.ExecuteFile{}
	left := maxFileBytes
	for _, file := range files {
		binary := file.Encoding == rest.ExecuteEncodingBase64
		if binary {
			data, _ := base64.StdEncoding.DecodeString(file.Content)
			if strings.HasPrefix(http.DetectContentType(data), "image/") && o.addImage(data) {
				o.Artifacts = append(o.Artifacts, rest.ExecuteFile{Path: file.Path, Content: fmt.Sprintf("[image %d]", o.Images)})
				continue
			}
		}
		if len(file.Content) > left && (binary || left < maxLineBytes) {
			omitted = append(omitted, rest.ExecuteOmission{Path: file.Path, Reason: "it does not fit in this result: name a session, and use sandbox_download_url"})
			continue
		}
		file.Content = clip(file.Content, left)
		o.Artifacts, left = append(o.Artifacts, file), max(left-len(file.Content), 0)
	}
	o.ArtifactsOmitted = omitted
}
