package mcp

import (
	"context"
	"fmt"
	"strings"
	"time"

	"cubby/internal/client"
)

type portInput struct {
	target
	Port int `json:"port" min:"1" max:"65535"`
}

type portAddress struct {
	URL  string `json:"url"`
	Host string `json:"host"`
	Port int    `json:"port"`
	Hint string `json:"hint"`
}

func (c caller) portURL(ctx context.Context, in portInput) (portAddress, error) {
	port, err := c.api.Port(ctx, in.SandboxID, in.Port)
	_, host, _ := strings.Cut(port.URL, "://")
	hint := "It answers once a server listens on that port: start one with sandbox_exec_background."
	if port.TrafficAccessToken != "" {
		hint += " Requests need the header E2b-Traffic-Access-Token: " + port.TrafficAccessToken
	}
	return portAddress{port.URL, host, in.Port, hint}, explainMissing(in.SandboxID, err)
}

type expiring struct {
	ExpiresInMs int64 `json:"expiresInMs,omitempty" default:"900000" min:"1000" max:"86400000" jsonschema:"How long the URL works"`
}

func (e expiring) deadline() time.Time {
	return time.Now().Add(milliseconds(e.ExpiresInMs)).UTC().Truncate(time.Second)
}

type uploadInput struct {
	target
	Path string `json:"path,omitempty" default:"/home/user" jsonschema:"The directory that receives the files, under the names that they are sent with"`
	expiring
}

type uploadAddress struct {
	UploadURL       string    `json:"uploadUrl"`
	DestinationPath string    `json:"destinationPath"`
	Hint            string    `json:"hint"`
	ExpiresAt       time.Time `json:"expiresAt"`
}

func uploadURL(ctx context.Context, sandbox *client.Sandbox, in uploadInput) (uploadAddress, error) {
	entry, err := sandbox.Stat(ctx, in.Path)
	switch {
	case client.IsNotFound(err): // The upload makes it.
	case err != nil:
		return uploadAddress{}, err
	case !client.IsDir(entry):
		return uploadAddress{}, fmt.Errorf("%q is a file: give the directory to upload into", in.Path)
	}
	dir := "./"
	if in.Path != "" {
		dir = strings.TrimSuffix(in.Path, "/") + "/"
	}
	expires := in.deadline()
	hint := "POST a multipart form: curl -F file=@NAME 'URL'"
	return uploadAddress{sandbox.UploadURL(dir, expires), in.Path, hint, expires}, nil
}

type downloadInput struct {
	pathInput
	expiring
}

type downloadAddress struct {
	DownloadURL string    `json:"downloadUrl"`
	FilePath    string    `json:"filePath"`
	Hint        string    `json:"hint"`
	ExpiresAt   time.Time `json:"expiresAt"`
}

func downloadURL(ctx context.Context, sandbox *client.Sandbox, in downloadInput) (downloadAddress, error) {
	entry, err := sandbox.Stat(ctx, in.Path)
	if err == nil && client.IsDir(entry) {
		err = fmt.Errorf("%q is a directory: pack it with tar, and download that", in.Path)
	}
	expires := in.deadline()
	return downloadAddress{sandbox.DownloadURL(in.Path, expires), in.Path, "GET it: curl -o NAME 'URL'", expires}, err
}
