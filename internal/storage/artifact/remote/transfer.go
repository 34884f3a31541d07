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
)

// A file travels in pieces, each compressed and checked by itself, so that
// they can go in parallel. Pieces of zeros stay at home, and come back as holes.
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
	// Pieces gives each one's SHA-256, by its number.
	Pieces map[int64][]byte `json:"pieces"`
}

func (m manifest) lengthOf(number int64) int64 { return min(m.PieceBytes, m.Size-number*m.PieceBytes) }

// ErrDamaged is wrapped by every error that says that the bucket lacks what was sent.
var ErrDamaged = errors.New("a piece is missing, or is not what was sent")

// These fail only for options that make no sense.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		made, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true))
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
func (d *Store) eachPiece(ctx context.Context, numbers []int64, move func(ctx context.Context, number int64) error) error {
	moving, ctx := errgroup.WithContext(ctx)
	moving.SetLimit(piecesOfAFile)
	for _, number := range numbers {
		moving.Go(func() error {
			if err := d.pieces.Acquire(ctx, 1); err != nil {
				return err
			}
			defer d.pieces.Release(1)
			ctx, cancel := context.WithTimeout(ctx, pieceTimeout)
			defer cancel()
			return move(ctx, number)
		})
	}
	return moving.Wait()
}

func (d *Store) upload(ctx context.Context, id, path string) (manifest, error) {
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
	return contents, d.eachPiece(ctx, numbers, func(ctx context.Context, number int64) error {
		piece := make([]byte, contents.lengthOf(number))
		if _, err := file.ReadAt(piece, number*pieceBytes); err != nil || !slices.ContainsFunc(piece, func(b byte) bool { return b != 0 }) {
			return err
		}
		digest := sha256.Sum256(piece)
		mu.Lock()
		contents.Pieces[number] = digest[:]
		mu.Unlock()
		return d.bucket.PutBytes(ctx, keyOf(id, number), encoder().EncodeAll(piece, nil))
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

func (d *Store) download(ctx context.Context, id string, contents manifest, path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(file.Truncate(contents.Size), file.Chmod(contents.Mode)); err == nil {
		err = d.downloadPieces(ctx, id, contents, file)
	}
	return errors.Join(err, file.Close())
}

func (d *Store) downloadPieces(ctx context.Context, id string, contents manifest, to io.WriterAt) error {
	return d.eachPiece(ctx, slices.Sorted(maps.Keys(contents.Pieces)), func(ctx context.Context, number int64) error {
		return d.downloadPiece(ctx, id, contents, number, to)
	})
}

func (d *Store) downloadPiece(ctx context.Context, id string, contents manifest, number int64, to io.WriterAt) error {
	packed, err := d.bucket.Bytes(ctx, keyOf(id, number), 2*contents.PieceBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrDamaged
	} else if err != nil {
		return err
	}
	piece, err := decoder().DecodeAll(packed, make([]byte, 0, contents.lengthOf(number)))
	if digest := sha256.Sum256(piece); err != nil || !bytes.Equal(digest[:], contents.Pieces[number]) {
		return ErrDamaged
	}
	_, err = to.WriteAt(piece, number*contents.PieceBytes)
	return err
}
