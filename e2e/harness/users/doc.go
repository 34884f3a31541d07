// Package users calls a test server as its users do: through the cubby command, or the API with a key.
package users
