package model

import "io"

// SaveTarget says what Machine.Save writes. Both parts show the same instant.
type SaveTarget struct {
	// Memory is an existing folder for the whole state, files included.
	Memory string
	// Files receives the changes to the image, as the tar of an overlay's upper layer.
	Files io.Writer
}
