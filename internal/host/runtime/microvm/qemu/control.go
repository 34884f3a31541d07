package qemu

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/microvm/vmm"
)

const (
	// maxReadBytes bounds what is read on one connection. Polling a long migration takes a small part of it.
	maxReadBytes    = 16 << 20
	maxPollInterval = 50 * time.Millisecond
)

// control speaks QMP, QEMU's machine protocol.
type control struct {
	ctx       context.Context
	conn      *net.UnixConn
	responses *json.Decoder
	allowance io.LimitedReader
	forget    func() bool
}

func (Monitor) Connect(ctx context.Context, file *os.File) (vmm.Control, error) {
	conn, err := net.FileConn(file)
	file.Close()
	if err != nil {
		return nil, err
	}
	c := &control{ctx: ctx, conn: conn.(*net.UnixConn), allowance: io.LimitedReader{R: conn, N: maxReadBytes}}
	c.responses = json.NewDecoder(&c.allowance)
	c.forget = context.AfterFunc(ctx, func() { conn.Close() })
	if err := c.call("qmp_capabilities", nil, nil, nil); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *control) Close() error {
	c.forget()
	_ = c.conn.Close()
	return nil
}

type object map[string]any

// call skips the greeting and events, which have neither a result nor an error.
func (c *control) call(command string, arguments object, rights []byte, result any) error {
	request, err := json.Marshal(struct {
		Execute   string `json:"execute"`
		Arguments object `json:"arguments,omitempty"`
	}{command, arguments})
	if err == nil {
		_, _, err = c.conn.WriteMsgUnix(request, rights, nil)
	}
	for err == nil {
		var response struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err = c.responses.Decode(&response); {
		case err != nil:
		case response.Error != nil:
			err = fmt.Errorf("%.500s", response.Error.Desc)
		case response.Return != nil && result == nil:
			return nil
		case response.Return != nil:
			if err = json.Unmarshal(response.Return, result); err == nil {
				return nil
			}
		}
	}
	if c.allowance.N == 0 {
		err = fmt.Errorf("it has said more than %d MB", maxReadBytes>>20)
	}
	return fmt.Errorf("QEMU's %s: %w", command, cmp.Or(context.Cause(c.ctx), err))
}

type status struct {
	Status string
	Cause  string `json:"error-desc"`
}

// await polls until the status is not one of the transient ones.
func (c *control) await(query string, transient ...string) (status, error) {
	for delay := time.Millisecond; ; delay = min(delay+delay/4, maxPollInterval) {
		var last status
		if err := c.call(query, nil, nil, &last); err != nil || !slices.Contains(transient, last.Status) {
			return last, err
		}
		time.Sleep(delay)
	}
}

func (c *control) Stop() error { return c.call("stop", nil, nil, nil) }

func (c *control) Continue() error {
	if err := c.call("migrate_cancel", nil, nil, nil); err != nil {
		return err
	}
	if _, err := c.await("query-status", "inmigrate", "finish-migrate"); err != nil {
		return err
	}
	return c.call("cont", nil, nil, nil)
}

func (c *control) IsStalled() (bool, error) {
	now, err := c.await("query-status")
	return now.Status == "io-error", err
}

func (c *control) HasFailedWrites() (bool, error) {
	type disk struct {
		Stats struct {
			Failed int64 `json:"failed_wr_operations"`
		}
	}
	var disks []disk
	err := c.call("query-blockstats", nil, nil, &disks)
	return slices.ContainsFunc(disks, func(each disk) bool { return each.Stats.Failed > 0 }), err
}

// Save goes through a pipe, so that QEMU never holds a snapshot's file.
func (c *control) Save(state io.Writer) error {
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reader.Close()
	defer context.AfterFunc(c.ctx, func() { reader.Close() })()
	// A larger pipe only saves time.
	_, _ = unix.FcntlInt(writer.Fd(), unix.F_SETPIPE_SZ, 1<<20)
	err = c.call("getfd", object{"fdname": "state"}, unix.UnixRights(int(writer.Fd())), nil)
	writer.Close()
	if err == nil {
		// The default bandwidth is throttled for migration over a network.
		err = c.call("migrate-set-parameters", object{"max-bandwidth": int64(1) << 40}, nil, nil)
	}
	if err == nil {
		err = c.call("migrate", object{"uri": "fd:state"}, nil, nil)
	}
	if err == nil {
		_, err = io.CopyBuffer(struct{ io.Writer }{state}, struct{ io.Reader }{reader}, make([]byte, 1<<20))
	}
	if err != nil {
		return cmp.Or(context.Cause(c.ctx), err)
	}
	end, err := c.await("query-migrate", "setup", "active", "device")
	if err == nil && end.Status != "completed" {
		err = fmt.Errorf("QEMU could not save the machine (%.50s): %.500s", end.Status, end.Cause)
	}
	return err
}
