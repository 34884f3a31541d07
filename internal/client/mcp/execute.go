package mcp

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"

	"cubby/internal/proto/rest"
)

type executeInput struct {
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

type executeOutcome struct {
	ExitCode int `json:"exitCode"`
	cellOutcome
	TimedOut         bool                   `json:"timedOut,omitempty"`
	Artifacts        []rest.ExecuteFile     `json:"artifacts"`
	ArtifactsOmitted []rest.ExecuteOmission `json:"artifactsOmitted,omitempty"`
	SandboxID        string                 `json:"sandboxId" jsonschema:"While a session lasts, the other tools take it"`
	NewSandbox       bool                   `json:"newSandbox"`
}

func (o executeOutcome) failed() bool { return o.ExitCode != 0 }

func (c caller) executeOnce(ctx context.Context, in executeInput) (out executeOutcome, err error) {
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
	out = executeOutcome{ExitCode: ran.ExitCode, TimedOut: ran.TimedOut, SandboxID: ran.SandboxID, NewSandbox: ran.NewSandbox}
	out.Stdout, out.Stderr = truncateAgain(ran.Stdout, ran.StdoutOmittedBytes), truncateAgain(ran.Stderr, ran.StderrOmittedBytes)
	out.show(ran.Results, truncate)
	out.ResultsOmitted += ran.ResultsOmitted
	if ran.Error != nil {
		out.Error = truncateError(ran.Error.Name, ran.Error.Value, ran.Error.Traceback)
	}
	out.attach(ran.Artifacts, ran.ArtifactsOmitted)
	return out, nil
}

// truncateAgain shortens a stream whose middle the server may already have cut out.
func truncateAgain(text string, omitted int64) string {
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

// attach adds the artifacts to the result. Together they may take maxFileBytes.
func (o *executeOutcome) attach(files []rest.ExecuteFile, omitted []rest.ExecuteOmission) {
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
			omitted = append(omitted, rest.ExecuteOmission{
				Path: file.Path, Reason: "it does not fit in this result: name a session, and use sandbox_download_url",
			})
			continue
		}
		file.Content = truncate(file.Content, left)
		o.Artifacts, left = append(o.Artifacts, file), max(left-len(file.Content), 0)
	}
	o.ArtifactsOmitted = omitted
}
