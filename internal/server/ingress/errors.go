package ingress

import (
	"cmp"
	"net/http"
	"strings"

	"cubby/internal/proto/agentapi"
	"cubby/internal/util/apierr"
	"cubby/internal/util/respond"
)

// unreachable is the body of a 502. The SDKs read "was not found" in its message
// as a sandbox that is gone, and "port is not open" as one that is not listening.
type unreachable struct {
	Code      int    `json:"code"`
	Message   string `json:"message"`
	SandboxID string `json:"sandboxId"`
	Port      int    `json:"port"`
}

func replyUnreachable(w http.ResponseWriter, to target, message string) {
	respond.JSON(w, http.StatusBadGateway, unreachable{http.StatusBadGateway, message, to.id, to.port})
}

// rpcError is an error in the Connect protocol's format.
type rpcError struct {
	Code      string `json:"code"`
	Message   string `json:"message"`
	ErrorCode string `json:"error_code,omitempty"`
}

// rpcCodes maps HTTP statuses to Connect codes. None is not_found or already_exists, which the SDKs return as the
// result of exists, kill and makeDir.
var rpcCodes = map[int]string{
	http.StatusBadRequest:         "invalid_argument",
	http.StatusUnauthorized:       "unauthenticated",
	http.StatusForbidden:          "permission_denied",
	http.StatusConflict:           "failed_precondition",
	http.StatusTooManyRequests:    "resource_exhausted",
	http.StatusServiceUnavailable: "unavailable",
}

func isHealthCheck(r *http.Request, to target) bool {
	return to.port == agentapi.EnvdPort && r.URL.Path == "/health" && r.Method == http.MethodGet
}

// isRPC leaves out /files and what is beneath it, but not /filesystem.Filesystem.
func isRPC(r *http.Request, to target) bool {
	return to.port == agentapi.EnvdPort && r.Method == http.MethodPost && !strings.HasPrefix(r.URL.Path+"/", "/files/")
}

func replyError(w http.ResponseWriter, r *http.Request, to target, err error) {
	body := respond.Describe(err)
	respond.AdviseRetry(w, err)
	switch {
	case apierr.Is(err, apierr.NotFound):
		// To the SDKs, a 404 here would mean a missing file. A 502 means a sandbox that is gone.
		replyUnreachable(w, to, body.Message)
	case isRPC(r, to):
		respond.JSON(w, body.Code, rpcError{cmp.Or(rpcCodes[body.Code], "internal"), body.Message, body.ErrorCode})
	default:
		respond.JSON(w, body.Code, body)
	}
}
