package jupyter

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"

	"cubby/internal/util/wait"
)

const (
	// MaxMessageBytes bounds the agent's memory for one message.
	MaxMessageBytes = 64 << 20
	// maxFrames is far more than a message has, apart from widget buffers.
	maxFrames = 32

	redialInterval = 10 * time.Millisecond
)

// The bits of a frame's first byte (ZMTP 3.0).
const (
	moreFlag = 1 << iota
	longFlag
	commandFlag
	knownFlags = moreFlag | longFlag | commandFlag
)

var errFraming = errors.New("it carried something that is no ZeroMQ frame")

// socket is one ZeroMQ connection. The library's own sockets are unsuitable: they accept messages of any size, make
// two system calls for each frame, and send TCP keep-alive probes, which wake an idle sandbox.
type socket struct {
	conn *bufferedConn
	zmtp *zmq4.Conn
}

// bufferedConn buffers writes until a flush, or until the handshake reads.
type bufferedConn struct {
	net.Conn
	in  *bufio.Reader
	out *bufio.Writer
}

func (c *bufferedConn) Write(data []byte) (int, error) { return c.out.Write(data) }

func (c *bufferedConn) Read(data []byte) (int, error) {
	if err := c.out.Flush(); err != nil {
		return 0, err
	}
	return c.in.Read(data)
}

// dialSocket retries until a starting Jupyter kernel listens.
func dialSocket(ctx context.Context, network, address string, kind zmq4.SocketType, identity string) (*socket, error) {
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
	return handshake(ctx, conn, kind, identity)
}

func handshake(ctx context.Context, conn net.Conn, kind zmq4.SocketType, identity string) (*socket, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	buffered := &bufferedConn{conn, bufio.NewReaderSize(conn, 32<<10), bufio.NewWriter(conn)}
	zmtp, err := zmq4.Open(buffered, null.Security(), kind, zmq4.SocketIdentity(identity), false, nil)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &socket{buffered, zmtp}, nil
}

func (s *socket) send(frames ...[]byte) error {
	if err := s.zmtp.SendMsg(zmq4.NewMsgFrom(frames...)); err != nil {
		return err
	}
	return s.conn.out.Flush()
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
