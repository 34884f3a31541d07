package files

import (
	"encoding/json"
	"errors"
	"net/http"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/watch"
)

// coded gives a file system's error the code that tells an SDK which exception to raise.
func coded(err error) error {
	if _, ok := errors.AsType[*connect.Error](err); ok {
		return err
	}
	code := connect.CodeInternal
	switch errno, _ := errors.AsType[unix.Errno](err); {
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

// fail answers a /files request with an error.
func fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch code := connect.CodeOf(coded(err)); {
	case isDiskFull(err):
		status = http.StatusInsufficientStorage
	case code == connect.CodeInvalidArgument:
		status = http.StatusBadRequest
	case code == connect.CodeUnauthenticated:
		status = http.StatusUnauthorized
	case code == connect.CodePermissionDenied:
		status = http.StatusForbidden
	case code == connect.CodeNotFound:
		status = http.StatusNotFound
	case code == connect.CodeAlreadyExists:
		status = http.StatusConflict
	}
	WriteError(w, status, rpc.Message(err))
}

// WriteError answers a plain HTTP request with an error in the form that the SDKs read.
func WriteError(w http.ResponseWriter, status int, message string) {
	WriteJSON(w, status, map[string]any{"code": status, "message": message})
}

// WriteJSON answers a plain HTTP request with a value.
func WriteJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// It fails only if the client has gone.
	_ = json.NewEncoder(w).Encode(value)
}
