package httpapi

import (
	"errors"
	"strings"

	"cubby/internal/proto/rest"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
)

// reservation is a status that the E2B SDKs, on one route, return as a result and do not raise.
type reservation struct {
	kind apierr.Kind
	// isResult reports whether an error of that kind means what the SDKs take it to.
	isResult func(*call, error) bool
}

var (
	alreadyPaused = reservation{apierr.Conflict, func(_ *call, err error) bool { return sandbox.IsPaused(err) }}
	// A project that is not found says nothing of the thing in it.
	absent = reservation{apierr.NotFound, func(c *call, _ error) bool {
		selected := c.Header.Get(rest.ProjectHeader)
		return selected == "" || strings.EqualFold(selected, c.project())
	}}
	// At E2B it means that another team has the name. Here no refusal does.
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

// avoidReserved makes a 400 of a failure that an SDK would take for a result.
func (c *call) avoidReserved(err error) error {
	marked, isMarked := errors.AsType[*apierr.Error](err)
	for _, reserved := range reservations[c.Pattern] {
		if isMarked && marked.Kind == reserved.kind && !reserved.isResult(c, marked) {
			return apierr.New(apierr.Invalid, "%w", marked).WithCode(marked.Code)
		}
	}
	return err
}
