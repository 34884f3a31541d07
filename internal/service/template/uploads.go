package template

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"syscall"

	"cubby/internal/service/template/build"
	"cubby/internal/storage/image/tree"
	"cubby/internal/util/apierr"
	"cubby/internal/util/gunzip"
)

// MaxUploadBytes bounds one upload, both as it is sent and once it is decompressed.
const MaxUploadBytes = 16 << 30

var ErrUploadTooLarge = apierr.New(apierr.TooLarge, "the upload is over the limit of %d GiB", MaxUploadBytes>>30)

// HasUpload reports whether the project has the files that a build of one of its templates would name by hash.
func (s *Service) HasUpload(ctx context.Context, project, name, hash string) (bool, error) {
	if !build.IsHash(hash) {
		return false, apierr.New(apierr.Invalid, "the hash of an upload is a SHA-256 in lower-case hexadecimal")
	}
	if _, _, err := s.find(ctx, project, name); err != nil {
		return false, err
	}
	_, present := s.Images.LookupArchive(project, build.UploadKey(hash))
	return present, nil
}

// Upload stores a tar, gzipped or not, under the hash that the client chose. It is never unpacked on the host.
func (s *Service) Upload(ctx context.Context, project, hash string, body io.Reader) error {
	_, err := s.Images.KeepArchive(project, build.UploadKey(hash), func(w io.Writer) error {
		archive, err := gunzip.IfCompressed(body)
		if err != nil {
			return err
		}
		bounded := &io.LimitedReader{R: archive, N: MaxUploadBytes + 1}
		err = tree.Skim(ctx, io.TeeReader(bounded, w), func(bytes int64) error {
			if bytes >= bounded.N {
				return ErrUploadTooLarge
			}
			return nil
		})
		if bounded.N == 0 {
			return ErrUploadTooLarge
		}
		return err
	})
	_, ours := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, syscall.ENOSPC):
		return apierr.New(apierr.NoSpace, "the host's disk has no room for the upload")
	case errors.Is(err, tree.ErrLimit):
		return apierr.New(apierr.TooLarge, "%w", err)
	case err == nil || ours || apierr.Is(err, apierr.TooLarge):
		return err
	}
	return apierr.New(apierr.Invalid, "the upload is no whole tar, gzipped or plain: %w", err)
}
