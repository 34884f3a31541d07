package files

import (
	"cmp"
	"errors"
	"net/http"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/watch"
)

// withCode adds to a file system error the RPC code that tells an SDK which exception to raise.
func withCode(err error) error {
	if _, ok := errors.AsType[*connect.Error](err); ok || err == nil {
		return err
	}
	code := connect.CodeInternal
	errno, _ := errors.AsType[unix.Errno](err)
	switch {
	case errors.Is(err, watch.ErrLimit), isDiskFull(err):
		code = connect.CodeResourceExhausted
	case errno == unix.ENOENT, errno == unix.ENOTDIR:
		code = connect.CodeNotFound
	case errno == unix.EEXIST, errno == unix.ENOTEMPTY:
		code = connect.CodeAlreadyExists
	case errno == unix.EACCES, errno == unix.EPERM, errno == unix.EROFS:
		code = connect.CodePermissionDenied
	case errno == unix.EISDIR, errno == unix.EINVAL, errno == unix.ELOOP, errno == unix.ENAMETOOLONG:
		code = connect.CodeInvalidArgument
	}
	return connect.NewError(code, err)
}

func isDiskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

var statuses = map[connect.Code]int{
	connect.CodeInvalidArgument:  http.StatusBadRequest,
	connect.CodeUnauthenticated:  http.StatusUnauthorized,
	connect.CodePermissionDenied: http.StatusForbidden,
	connect.CodeNotFound:         http.StatusNotFound,
	connect.CodeAlreadyExists:    http.StatusConflict,
}

// Route makes a handler of a /files route, and writes its error as the response.
func Route(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch err := serve(w, r); {
		case isDiskFull(err):
			rpc.WriteError(w, http.StatusInsufficientStorage, rpc.Message(err))
		case err != nil:
			rpc.WriteError(w, cmp.Or(statuses[connect.CodeOf(withCode(err))], http.StatusInternalServerError), rpc.Message(err))
		}
	}
}
