package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"cubby/internal/proto/rest"
)

func (c *Client) CreateVolume(ctx context.Context, req rest.NewVolume) (rest.Volume, error) {
	return post[rest.Volume](ctx, c, "/volumes", req)
}

// Volumes lists volumes by name.
func (c *Client) Volumes(ctx context.Context) ([]rest.Volume, error) {
	return get[[]rest.Volume](ctx, c, "/volumes")
}

// DeleteVolume removes a volume. It returns status 409 if a sandbox has the volume mounted.
func (c *Client) DeleteVolume(ctx context.Context, name string) error {
	return c.delete(ctx, route("/volumes/%s", name))
}

// Volume reads and writes the files of one volume.
type Volume struct {
	rest.Volume
	client *Client
}

// Volume returns the handle of the volume with that name or id.
func (c *Client) Volume(ctx context.Context, name string) (*Volume, error) {
	found, err := get[rest.Volume](ctx, c, route("/volumes/%s", name))
	return &Volume{found, c}, err
}

func (v *Volume) send(ctx context.Context, method, kind string, values url.Values, body io.Reader) (io.ReadCloser, error) {
	path := route("/volumecontent/%s/%s?", v.VolumeID, kind) + values.Encode()
	return v.client.open(ctx, method, path, http.Header{"Authorization": {"Bearer " + v.Token}}, body)
}

func (v *Volume) Usage(ctx context.Context) (rest.VolumeUsage, error) {
	return get[rest.VolumeUsage](ctx, v.client, route("/api/volumes/%s/usage", v.VolumeID))
}

func (v *Volume) Stat(ctx context.Context, path string) (rest.VolumeEntry, error) {
	return decodeBody[rest.VolumeEntry](v.send(ctx, http.MethodGet, "path", query("path", path), nil))
}

// List describes what is in a directory, down to a depth of 1 or more.
func (v *Volume) List(ctx context.Context, path string, depth int) ([]rest.VolumeEntry, error) {
	values := query("path", path, "depth", strconv.Itoa(depth))
	return decodeBody[[]rest.VolumeEntry](v.send(ctx, http.MethodGet, "dir", values, nil))
}

// Read opens a file. The caller closes it.
func (v *Volume) Read(ctx context.Context, path string) (io.ReadCloser, error) {
	return v.send(ctx, http.MethodGet, "file", query("path", path), nil)
}

// Write replaces a file atomically, and makes missing parents. A zero mode selects the server's default.
func (v *Volume) Write(ctx context.Context, path string, from io.Reader, mode uint32) (rest.VolumeEntry, error) {
	values := query("path", path)
	if mode != 0 {
		values.Set("mode", strconv.FormatUint(uint64(mode), 10))
	}
	return decodeBody[rest.VolumeEntry](v.send(ctx, http.MethodPut, "file", values, from))
}

// Remove deletes a file, or a directory with all that is in it.
func (v *Volume) Remove(ctx context.Context, path string) error {
	return discardBody(v.send(ctx, http.MethodDelete, "path", query("path", path), nil))
}
