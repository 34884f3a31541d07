// Package hostile tests that malformed requests, archive bombs and a misbehaving agent do not harm the server.
package hostile
