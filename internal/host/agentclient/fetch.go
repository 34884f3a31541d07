package agentclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"cubby/internal/util/apierr"
)

const maxRefusalBytes = 4 << 10

// Fetch makes a plain request of the agent's file or interpreter routes, and
// gives the body of a 200. The agent's refusal of a request is fault.Invalid.
func (c *Client) Fetch(ctx context.Context, method, url, contentType string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := c.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusalBytes))
	var refusal struct{ Message string }
	// The file routes refuse in JSON, and the interpreter in plain text.
	if json.Unmarshal(text, &refusal) != nil {
		refusal.Message = string(bytes.TrimSpace(text))
	}
	if response.StatusCode < http.StatusInternalServerError {
		return nil, apierr.New(apierr.Invalid, "%s", refusal.Message)
	}
	return nil, errors.New(refusal.Message)
}
