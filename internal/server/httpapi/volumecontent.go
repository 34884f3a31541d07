package httpapi

import (
	"errors"
	"io"
	"math"
	"net/http"
	"path"
	"strings"
	"time"

	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/storage/volume"
	"cubby/internal/storage/volume/content"
	"cubby/internal/util/apierr"
	"cubby/internal/util/respond"
)

const (
	// uploadTimeout is an idle timeout: it does not limit the whole upload.
	uploadTimeout = 2 * time.Minute
	maxFileMode   = 0o7777
	// maxOwnerID leaves out the number that tells chown to change nothing.
	maxOwnerID = math.MaxUint32 - 1
)

type contentHandler func(c *call, files content.Tree, path string) error

// inVolume writes its own error responses, since in these routes an error's code is a string.
func (s *Services) inVolume(access volume.Access, handle contentHandler) handler {
	return func(c *call) error {
		lease, err := s.leaseByToken(c, access)
		if err == nil {
			defer lease.Release()
			err = handle(c, lease.Files(), c.query("path"))
		}
		if err = s.forwardToOwner(c, err); err == nil {
			return nil
		}
		respond.AdviseRetry(c.w, err)
		failure := respond.Describe(err)
		code := strings.ReplaceAll(strings.ToLower(http.StatusText(failure.Code)), " ", "_")
		return c.reply(failure.Code, rest.VolumeError{Code: code, Message: failure.Message})
	}
}

func (s *Services) leaseByToken(c *call, access volume.Access) (*volume.Lease, error) {
	scheme, token, _ := strings.Cut(c.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || !s.Tokens.Opens(project.Volume, c.volumeID(), token) {
		return nil, apierr.New(apierr.Unauthenticated,
			"a volume's content needs that volume's token, as Authorization: Bearer TOKEN")
	}
	return s.Volumes.Lease(c.Context(), c.volumeID(), access)
}

func describeEntry(entry content.Entry) rest.VolumeEntry {
	return rest.VolumeEntry{
		Name: path.Base(entry.Path), Path: entry.Path, Type: rest.VolumeEntryType(entry.Type), Target: entry.Target,
		Size: entry.Size, Mode: entry.Mode, UID: entry.UID, GID: entry.GID,
		Atime: entry.Accessed, Mtime: entry.Modified, Ctime: entry.Changed,
	}
}

func statEntry(c *call, files content.Tree, path string) error {
	entry, err := files.Stat(path)
	return c.ok(describeEntry(entry), err)
}

func changeEntry(c *call, files content.Tree, path string) error {
	var body rest.VolumeAttributes
	if err := c.decode(maxBodyBytes, &body); err != nil {
		return err
	}
	over := func(value *uint32, most uint32) bool { return value != nil && *value > most }
	if over(body.UID, maxOwnerID) || over(body.GID, maxOwnerID) || over(body.Mode, maxFileMode) {
		return invalid("uid and gid must be from 0 to %d, and mode from 0 to %d", uint32(maxOwnerID), maxFileMode)
	}
	entry, err := files.Change(path, content.Attributes{UID: body.UID, GID: body.GID, Mode: body.Mode})
	return c.ok(describeEntry(entry), err)
}

func removeEntry(c *call, files content.Tree, path string) error {
	return c.done(files.Remove(c.Context(), path))
}

func listEntries(c *call, files content.Tree, path string) error {
	depth, err := c.integer("depth", 1, 1, content.MaxListDepth)
	if err != nil {
		return err
	}
	entries, err := files.List(c.Context(), path, int(depth))
	return c.ok(describeAll(entries, describeEntry), err)
}

// creationOptions reads the query of a call that makes a file or a folder.
func (c *call) creationOptions(forceByDefault bool) (attributes content.Attributes, force bool, err error) {
	force, err = c.boolean("force", forceByDefault)
	optional := func(name string, most int64) *uint32 {
		value, refused := c.integer(name, -1, 0, most)
		err = errors.Join(err, refused)
		if value < 0 {
			return nil
		}
		return new(uint32(value))
	}
	attributes = content.Attributes{
		UID: optional("uid", maxOwnerID), GID: optional("gid", maxOwnerID), Mode: optional("mode", maxFileMode),
	}
	return attributes, force, err
}

func makeVolumeDir(c *call, files content.Tree, path string) error {
	attributes, force, err := c.creationOptions(false)
	if err != nil {
		return err
	}
	entry, err := files.MakeDir(path, attributes, force)
	return c.replyUnless(err, http.StatusCreated, describeEntry(entry))
}

func readVolumeFile(c *call, files content.Tree, path string) error {
	file, err := files.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	c.serveUntrusted(file)
	return nil
}

func writeVolumeFile(c *call, files content.Tree, path string) error {
	attributes, replace, err := c.creationOptions(true)
	if err != nil {
		return err
	}
	if _, free, err := files.Usage(); err == nil && c.ContentLength > free {
		return apierr.New(apierr.NoSpace, "%.500q does not fit: it has %d bytes, and the volume is full but for %d",
			path, c.ContentLength, free)
	}
	entry, err := files.Write(path, upload{deadlineReader{c.Body, c.w, uploadTimeout}}, attributes, replace)
	return c.replyUnless(err, http.StatusCreated, describeEntry(entry))
}

// upload blames the client for a body that fails.
type upload struct{ body deadlineReader }

func (u upload) Read(buffer []byte) (int, error) {
	length, err := u.body.Read(buffer)
	if errors.Is(err, io.EOF) {
		_ = u.body.clearDeadline()
	} else if err != nil {
		err = invalid("the upload was cut short, and nothing was changed: %w", err)
	}
	return length, err
}
