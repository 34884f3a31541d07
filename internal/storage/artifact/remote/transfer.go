package remote

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"cubby/internal/storage/db"
)

// A file is transferred in pieces, each compressed and checked separately, so that they can go in parallel. Pieces of
// zeros are not uploaded, and are restored as holes.
const (
	pieceBytes    = 8 << 20
	piecesAtOnce  = 16
	piecesOfAFile = 8
	pieceTimeout  = 2 * time.Minute
)

// manifest is stored as JSON in the database, so whoever can write to the bucket still cannot change a file.
type manifest struct {
	Size       int64       `json:"size"`
	Mode       fs.FileMode `json:"mode"`
	PieceBytes int64       `json:"pieceBytes"`
	// Pieces maps each piece's number to its SHA-256.
	Pieces map[int64][]byte `json:"pieces"`
}

func (m manifest) lengthOf(number int64) int64 { return min(m.PieceBytes, m.Size-number*m.PieceBytes) }

// ErrDamaged is wrapped by every error about a bucket that lacks what was uploaded.
var ErrDamaged = errors.New("a piece is missing, or is not what was sent")

// These fail only for options that make no sense.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		made, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithLowerEncoderMem(true))
		return made
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		made, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
		return made
	})
)

func folderOf(id string) string { return "objects/" + id }

func keyOf(id string, number int64) string { return fmt.Sprint(folderOf(id), "/", number) }

// eachPiece stops at the first failure.
func (s *Store) eachPiece(ctx context.Context, numbers []int64, move func(ctx context.Context, number int64) error) error {
	moving, ctx := errgroup.WithContext(ctx)
	moving.SetLimit(piecesOfAFile)
	for _, number := range numbers {
		moving.Go(func() error {
			if err := s.pieces.Acquire(ctx, 1); err != nil {
				return err
			}
			defer s.pieces.Release(1)
			ctx, cancel := context.WithTimeout(ctx, pieceTimeout)
			defer cancel()
			return move(ctx, number)
		})
	}
	return moving.Wait()
}

func (s *Store) uploadFile(ctx context.Context, id, path string) (manifest, error) {
	file, err := os.Open(path)
	if err != nil {
		return manifest{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return manifest{}, err
	}
	contents := manifest{Size: info.Size(), Mode: info.Mode().Perm(), PieceBytes: pieceBytes, Pieces: map[int64][]byte{}}
	numbers, err := piecesWithData(file)
	if err != nil {
		return manifest{}, err
	}
	var mu sync.Mutex
	return contents, s.eachPiece(ctx, numbers, func(ctx context.Context, number int64) error {
		piece := make([]byte, contents.lengthOf(number))
		if _, err := file.ReadAt(piece, number*pieceBytes); err != nil {
			return err
		}
		if !slices.ContainsFunc(piece, func(b byte) bool { return b != 0 }) {
			return nil
		}
		digest := sha256.Sum256(piece)
		mu.Lock()
		contents.Pieces[number] = digest[:]
		mu.Unlock()
		return s.bucket.PutBytes(ctx, keyOf(id, number), encoder().EncodeAll(piece, nil))
	})
}

// piecesWithData skips holes without reading them, since a volume can have a terabyte of those.
func piecesWithData(file *os.File) (numbers []int64, err error) {
	for from := int64(0); ; {
		data, err := file.Seek(from, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return numbers, nil
		} else if err != nil {
			return nil, err
		}
		numbers, from = append(numbers, data/pieceBytes), (data/pieceBytes+1)*pieceBytes
	}
}

func (s *Store) downloadFile(ctx context.Context, object db.Object, contents manifest, path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(file.Truncate(contents.Size), file.Chmod(contents.Mode)); err == nil {
		err = s.downloadPieces(ctx, object, contents, file)
	}
	return errors.Join(err, file.Close())
}

func (s *Store) downloadPieces(ctx context.Context, object db.Object, contents manifest, to io.WriterAt) error {
	damaged := fmt.Errorf("the bucket's copy of %s is damaged: %w", object.Path, ErrDamaged)
	return s.eachPiece(ctx, slices.Sorted(maps.Keys(contents.Pieces)), func(ctx context.Context, number int64) error {
		packed, err := s.bucket.Bytes(ctx, keyOf(object.ID, number), 2*contents.PieceBytes)
		if errors.Is(err, fs.ErrNotExist) {
			return damaged
		} else if err != nil {
			return err
		}
		piece, err := decoder().DecodeAll(packed, make([]byte, 0, contents.lengthOf(number)))
		if digest := sha256.Sum256(piece); err != nil || !bytes.Equal(digest[:], contents.Pieces[number]) {
			return damaged
		}
		_, err = to.WriteAt(piece, number*contents.PieceBytes)
		return err
	})
}
