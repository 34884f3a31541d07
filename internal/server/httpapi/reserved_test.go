package httpapi

import (
	"slices"
	"testing"
)

func TestEveryReservationNamesARoute(t *testing.T) {
	routes := keyedRoutes()
	for pattern := range reservations {
		if !slices.ContainsFunc(routes, func(each route) bool { return each.pattern == pattern }) {
			t.Errorf("there is no route %s", pattern)
		}
	}
}
