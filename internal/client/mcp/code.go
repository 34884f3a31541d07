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
)

const (
	// maxImages and maxImageBytes keep a result within what models' APIs take.
	maxImages     = 20
	maxImageBytes = 3_500_000
)

type displays struct {
	Results        []string `json:"results" jsonschema:"The text of each thing displayed, and last the value of the final expression"`
	ResultsOmitted int      `json:"resultsOmitted,omitempty"`
	Images         int      `json:"images,omitempty" jsonschema:"How many pictures follow as image content"`
	ImagesOmitted  int      `json:"imagesOmitted,omitempty" jsonschema:"How many were too large, too many or damaged"`
	images         []sdk.Content
}

func (s displays) imageContent() []sdk.Content { return s.images }

// show records a cell's results. fit truncates a text to a limit.
func (s *displays) show(results []interpreterapi.Result, fit func(text string, limit int) string) {
	s.Results = []string{}
	left := maxStreamBytes
	for i, result := range results {
		if picture := cmp.Or(result.PNG, result.JPEG); picture != "" {
			data, _ := base64.StdEncoding.DecodeString(picture)
			s.addImage(data)
		}
		// The last result is the cell's value, which earlier displays must not crowd out.
		last := i == len(results)-1
		if !last && (left < maxStreamBytes/2 || len(s.Results) == maxEntries-1) {
			s.ResultsOmitted++
			continue
		}
		best := cmp.Or(result.Markdown, string(result.JSON), result.Text, result.HTML, result.LaTeX, result.SVG)
		text := fit(best, maxStreamBytes/2)
		s.Results, left = append(s.Results, text), left-len(text)
	}
}

// addImage detects the type from the bytes, since a model's API rejects a whole request over one mislabelled image.
func (s *displays) addImage(data []byte) bool {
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

func truncateError(name, value, traceback string) *codeError {
	return &codeError{truncate(name, maxLineBytes), truncate(value, maxStreamBytes/10), truncate(traceback, maxStreamBytes/5)}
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
	displays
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
		out.Error = &codeError{
			Name: "Timeout", Value: fmt.Sprintf("the cell was interrupted after %v", milliseconds(in.TimeoutMs)),
		}
	case errors.Is(err, client.ErrTooMuchOutput):
		out.Error = &codeError{Name: "TooMuchOutput", Value: err.Error()}
	case err != nil:
		return out, err
	case cell.Error != nil:
		out.Error = truncateError(cell.Error.Name, cell.Error.Value, cell.Error.Traceback)
	}
	// A cell has no log to page through, so what is cut goes to a file.
	fit := func(text string, limit int) string {
		return truncateWithHint(text, limit, func(kept int) string {
			path := "/tmp/cell-output-" + strings.ToLower(rand.Text()[:8]) + ".txt"
			if err := sandbox.Upload(ctx, path, strings.NewReader(text)); err != nil {
				return "The rest could not be saved: " + truncate(err.Error(), maxLineBytes)
			}
			return fmt.Sprintf("sandbox_file_read reads on with path %s and offset %d", path, kept)
		})
	}
	out.Stdout, out.Stderr = fit(cell.Stdout, maxStreamBytes), fit(cell.Stderr, maxStreamBytes)
	out.show(cell.Results, fit)
	return out, nil
}
