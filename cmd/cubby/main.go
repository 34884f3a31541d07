// Cubby gives AI agents fast, isolated, disposable Linux sandboxes.
package main

import (
	"os"

	"cubby/internal/cli"
)

func main() {
	playHostRole()
	os.Exit(cli.Main())
}
