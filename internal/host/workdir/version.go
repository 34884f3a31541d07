package workdir

import (
	"context"
	"fmt"
	"net/http"
)

// Version returns a short text that changes whenever the file is written.
func (d Dir) Version(ctx context.Context, name string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, d.url(name), nil)
	if err != nil {
		return "", err
	}
	response, err := d.Agent.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("it cannot be read: the sandbox answered %d", response.StatusCode)
	}
	// The agent derives the ETag from the file's size and its time of change, in nanoseconds.
	return fmt.Sprintf("%.64s", response.Header.Get("ETag")), nil
}
