package transfer

import (
	"archive/tar"
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync"

	"cubby/internal/client"
)

// Put copies a local file or directory so that it becomes the remote path. A directory
// is merged into one that exists. Links inside a directory are copied as links.
func Put(ctx context.Context, sandbox *client.Sandbox, local, remote string, progress Progress) (Report, error) {
	info, err := os.Stat(local)
	if err != nil {
		return Report{}, err
	}
	m := &meter{progress: progress}
	if info.IsDir() {
		err = putDir(ctx, sandbox, local, remote, m)
	} else {
		err = putFile(ctx, sandbox, local, info, remote, m)
	}
	if err != nil {
		return Report{}, err
	}
	return m.Report, nil
}

func PutStream(
	ctx context.Context, sandbox *client.Sandbox, content io.Reader, remote string, progress Progress,
) (Report, error) {
	m := &meter{Report: Report{Files: 1}, progress: progress}
	// A request cannot end during a read of its body, and content may be silent for ever.
	reader, writer := io.Pipe()
	defer reader.Close()
	defer context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := io.Copy(writer, content)
		writer.CloseWithError(err)
	}()
	if err := sandbox.Upload(ctx, remote, io.TeeReader(reader, m)); err != nil {
		return Report{}, err
	}
	return m.Report, nil
}

func putFile(ctx context.Context, sandbox *client.Sandbox, local string, info fs.FileInfo, remote string, m *meter) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	m.Files, m.total = 1, info.Size()
	if err := sandbox.Upload(ctx, remote, io.TeeReader(file, m)); err != nil || info.Mode()&0o100 == 0 {
		return err
	}
	entry, err := sandbox.Stat(ctx, remote)
	if err != nil {
		return err
	}
	// Like the upload itself, this must work in directories that the user cannot enter.
	if _, err := sandbox.As("root").Output(ctx, client.Argv("chmod", "+x", "--", entry.GetPath())); err != nil {
		return fmt.Errorf("make %s executable: %w", remote, err)
	}
	return nil
}

func putDir(ctx context.Context, sandbox *client.Sandbox, local, remote string, m *meter) error {
	local, err := filepath.EvalSymlinks(local)
	if err != nil {
		return err
	}
	// The first walk computes the total, and finds an unreadable directory before anything is copied.
	err = walk(local, func(_ string, info fs.FileInfo) error {
		if info.Mode().IsRegular() {
			m.total += info.Size()
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := sandbox.MakeDir(ctx, remote); err != nil && client.Status(err) != http.StatusConflict {
		return err
	}
	reader, writer := io.Pipe()
	var packer sync.WaitGroup
	packer.Go(func() { writer.CloseWithError(pack(writer, local, m)) })
	err = runTar(ctx, sandbox, remote, "-x -p -o -f -", reader, nil)
	reader.Close()
	packer.Wait()
	return err
}

// walk visits everything beneath dir, by its name relative to dir.
func walk(dir string, visit func(name string, info fs.FileInfo) error) error {
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		name, err := filepath.Rel(dir, path)
		if err != nil {
			return err
		}
		return visit(name, info)
	})
}

func pack(w io.Writer, dir string, m *meter) error {
	// Each write to the pipe becomes an RPC, so small files must share a write.
	buffered := bufio.NewWriterSize(w, 256<<10)
	archive := tar.NewWriter(buffered)
	err := walk(dir, func(name string, info fs.FileInfo) error {
		return packEntry(archive, filepath.Join(dir, name), name, info, m)
	})
	if err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func packEntry(archive *tar.Writer, path, name string, info fs.FileInfo, m *meter) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
		m.Files++
		return archive.WriteHeader(header)
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	default:
		m.Skipped = append(m.Skipped, Skip{name, notAFile})
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	m.Files++
	if _, err := io.CopyN(archive, io.TeeReader(file, m), header.Size); err != nil {
		// Not wrapped: io.EOF from a file that shrank would pass for the archive's end.
		return fmt.Errorf("copy %s: %v", path, err)
	}
	return nil
}
