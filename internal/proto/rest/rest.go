// Package rest holds the bodies of the HTTP API, generated from api/openapi.
package rest

//go:generate sh -c "for f in ../../../api/openapi/*.yaml; do grep -q schemas: ${DOLLAR}f || continue; oapi-codegen -config oapi-codegen.yaml -o $DOLLAR(basename ${DOLLAR}f .yaml).gen.go ${DOLLAR}f || exit; done"

// ProjectHeader is how an operator selects the project that a request acts in.
const ProjectHeader = "X-Cubby-Project"
