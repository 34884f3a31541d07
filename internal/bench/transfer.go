package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"cubby/internal/util/wait"
)

func measureTransfer(ctx context.Context, r *rig) ([]Row, error) {
	s, err := r.startServer(ctx, "--pool-size=0")
	if err != nil {
		return nil, err
	}
	sandbox, err := s.create(ctx, false)
	if err != nil {
		return nil, err
	}
	content := make([]byte, r.scaled(100)<<20)
	rand.Read(content)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	plain := &http.Server{
		ReadHeaderTimeout: time.Minute,
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }),
	}
	go func() { _ = plain.Serve(listener) }()
	defer plain.Close()

	const inside = "/home/user/payload"
	// Every copy makes a new file; removing the previous file is off the clock.
	toDisk := func(open func() (io.ReadCloser, error)) trial {
		path := filepath.Join(r.dir, "payload")
		return func() (time.Duration, error) {
			took, err := timed(func() error { return save(path, open, len(content)) })()
			return took, errors.Join(err, os.Remove(path))
		}
	}
	upload := func() (time.Duration, error) {
		if err := errors.Join(sandbox.Remove(ctx, inside), wait.For(ctx, 10*settleTime)); err != nil {
			return 0, err
		}
		return timed(func() error { return sandbox.Upload(ctx, inside, bytes.NewReader(content)) })()
	}
	samples, err := interleave(ctx, r.slowRounds(), upload,
		toDisk(func() (io.ReadCloser, error) { return sandbox.Download(ctx, inside) }),
		toDisk(func() (io.ReadCloser, error) {
			response, err := http.Get("http://" + listener.Addr().String())
			if err != nil {
				return nil, err
			}
			return response.Body, nil
		}))
	if err != nil {
		return nil, err
	}
	const against = "loopback HTTP copy to disk"
	work := fmt.Sprintf("%d MB file ", len(content)>>20)
	return []Row{
		compare(work+"in", samples[0], against, samples[2], 3), compare(work+"out", samples[1], against, samples[2], 3),
	}, nil
}

func save(path string, open func() (io.ReadCloser, error), size int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	body, err := open()
	if err != nil {
		return err
	}
	defer body.Close()
	copied, err := io.Copy(file, body)
	if err == nil && copied != int64(size) {
		err = fmt.Errorf("%d bytes came of %d", copied, size)
	}
	return err
}
