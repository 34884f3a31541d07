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

const maxErrorBytes = 4 << 10

// Fetch sends an HTTP request to the agent's file or interpreter routes, and returns the body of a 200 response. Any
// other status below 500 becomes an apierr.Invalid error.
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
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	var agentErr struct{ Message string }
	// The file routes send errors as JSON, and the interpreter as plain text.
	if json.Unmarshal(text, &agentErr) != nil {
		agentErr.Message = string(bytes.TrimSpace(text))
	}
	if response.StatusCode < http.StatusInternalServerError {
		return nil, apierr.New(apierr.Invalid, "%s", agentErr.Message)
	}
	return nil, errors.New(agentErr.Message)
}
