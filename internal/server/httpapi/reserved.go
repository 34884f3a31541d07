package httpapi

import (
	"errors"
	"strings"

	"cubby/internal/proto/rest"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
)

// reservation is an HTTP status that the E2B SDKs, on one route, return as a result instead of raising an error.
type reservation struct {
	kind apierr.Kind
	// isResult reports whether an error of that kind means what the SDKs take it to.
	isResult func(*call, error) bool
}

var (
	alreadyPaused = reservation{apierr.Conflict, func(_ *call, err error) bool { return sandbox.IsPaused(err) }}
	// A missing project does not mean that the requested object is gone.
	absent = reservation{apierr.NotFound, func(c *call, _ error) bool {
		selected := c.Header.Get(rest.ProjectHeader)
		return selected == "" || strings.EqualFold(selected, c.project())
	}}
	// At E2B a 403 means that another team has the name. In Cubby it never does.
	takenByOthers = reservation{apierr.Forbidden, func(*call, error) bool { return false }}
)

var reservations = map[string][]reservation{
	"POST /sandboxes/{sandboxID}/pause": {alreadyPaused},
	"DELETE /sandboxes/{sandboxID}":     {absent},
	"DELETE /templates/{templateID}":    {absent},
	"GET /templates/aliases/{alias}":    {absent, takenByOthers},
	"DELETE /volumes/{volumeID}":        {absent},
	"GET /secrets/{secretID}":           {absent},
	"DELETE /secrets/{secretID}":        {absent},
}

// avoidReserved turns into a 400 an error that an SDK would take for a result.
func (c *call) avoidReserved(err error) error {
	apiErr, isAPIErr := errors.AsType[*apierr.Error](err)
	for _, reserved := range reservations[c.Pattern] {
		if isAPIErr && apiErr.Kind == reserved.kind && !reserved.isResult(c, apiErr) {
			return apierr.New(apierr.Invalid, "%w", apiErr).WithCode(apiErr.Code)
		}
	}
	return err
}
