// Package template tests template builds, imports and the built-in templates.
package template
