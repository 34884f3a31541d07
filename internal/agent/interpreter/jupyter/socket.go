package jupyter

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"cubby/internal/util/wait"
)

const (
	// MaxMessageBytes bounds the agent's memory for one message.
	MaxMessageBytes = 64 << 20
	// maxFrames is far more than a message has, apart from widget buffers.
	maxFrames = 32

	redialInterval = 10 * time.Millisecond

	greetingBytes = 64
	readyCommand  = "\x05READY"
)

// The bits of a frame's first byte (ZMTP 3.0).
const (
	moreFlag = 1 << iota
	longFlag
	commandFlag
	knownFlags = moreFlag | longFlag | commandFlag
)

var errFraming = errors.New("it carried something that is no ZeroMQ frame")

// socket is one ZeroMQ connection. Cubby speaks the little that it needs of the protocol itself: a library's sockets
// accept messages of any size, make two system calls for each frame, and send TCP keep-alive probes, which wake an
// idle sandbox.
type socket struct {
	net.Conn
	in *bufio.Reader
}

// dialSocket retries until a starting Jupyter kernel listens.
func dialSocket(ctx context.Context, network, address, kind, identity string) (*socket, error) {
	dialer := net.Dialer{KeepAlive: -1}
	dialer.SetMultipathTCP(false)
	var conn net.Conn
	err := wait.Retry(ctx, wait.Backoff{Min: redialInterval}, wait.Always, func() (err error) {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	if err != nil {
		return nil, context.Cause(ctx)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	s := &socket{conn, bufio.NewReaderSize(conn, 32<<10)}
	if err := s.handshake(kind, identity); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("the ZeroMQ handshake failed: %w", err)
	}
	return s, nil
}

// handshake exchanges greetings and READY commands, with no security mechanism.
func (s *socket) handshake(kind, identity string) error {
	var ours, theirs [greetingBytes]byte
	copy(ours[:], "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00NULL")
	if _, err := s.Write(ours[:]); err != nil {
		return err
	}
	if _, err := io.ReadFull(s.in, theirs[:]); err != nil {
		return err
	}
	if theirs[0] != 0xff || theirs[10] < 3 || !bytes.Equal(theirs[12:32], ours[12:32]) {
		return errors.New("the peer does not speak ZMTP 3 with the NULL mechanism")
	}

	ready := appendProperty(appendProperty([]byte(readyCommand), "Socket-Type", kind), "Identity", identity)
	if _, err := s.Write(appendFrame(nil, commandFlag, ready)); err != nil {
		return err
	}
	flags, size, err := readFrameHeader(s.in)
	if err != nil {
		return err
	}
	if name, _ := s.in.Peek(int(min(size, uint64(len(readyCommand))))); flags&commandFlag == 0 || string(name) != readyCommand {
		return errors.New("the peer refused the connection")
	}
	_, err = s.in.Discard(int(size))
	return err
}

func appendProperty(command []byte, name, value string) []byte {
	command = append(append(command, byte(len(name))), name...)
	return append(binary.BigEndian.AppendUint32(command, uint32(len(value))), value...)
}

func appendFrame(message []byte, flags byte, body []byte) []byte {
	if len(body) > math.MaxUint8 {
		return append(binary.BigEndian.AppendUint64(append(message, flags|longFlag), uint64(len(body))), body...)
	}
	return append(append(message, flags, byte(len(body))), body...)
}

// send writes a message in one system call.
func (s *socket) send(frames ...[]byte) error {
	var message []byte
	for i, frame := range frames {
		var flags byte
		if i < len(frames)-1 {
			flags = moreFlag
		}
		message = appendFrame(message, flags, frame)
	}
	_, err := s.Write(message)
	return err
}

// readFrames reads one message. Frames that would take the message past limit bytes are skipped, and returned as nil.
func readFrames(in *bufio.Reader, limit uint64) ([][]byte, error) {
	var frames [][]byte
	for {
		flags, size, err := readFrameHeader(in)
		if err != nil {
			return nil, err
		}
		isData := flags&commandFlag == 0
		var frame []byte
		if isData && size <= limit && len(frames) < maxFrames {
			frame, limit = make([]byte, size), limit-size
			_, err = io.ReadFull(in, frame)
		} else {
			_, err = in.Discard(int(size))
		}
		if err != nil {
			return nil, err
		}
		if isData && len(frames) < maxFrames {
			frames = append(frames, frame)
		}
		if isData && flags&moreFlag == 0 {
			return frames, nil
		}
	}
}

func readFrameHeader(in *bufio.Reader) (flags byte, size uint64, err error) {
	if flags, err = in.ReadByte(); err != nil {
		return 0, 0, err
	}
	// No byte of JSON text is a valid flags byte, so this detects a message that ran past its length.
	if flags&^knownFlags != 0 {
		return 0, 0, errFraming
	}
	var number [8]byte
	digits := number[7:]
	if flags&longFlag != 0 {
		digits = number[:]
	}
	if _, err = io.ReadFull(in, digits); err != nil {
		return 0, 0, err
	}
	if size = binary.BigEndian.Uint64(number[:]); size > math.MaxInt {
		return 0, 0, errFraming
	}
	return flags, size, nil
}
