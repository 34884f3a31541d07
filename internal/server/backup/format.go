// Package backup copies what a running server keeps into one stream, and makes a data directory of that.
//
// A backup is a tar, compressed with zstd. Its first entry is the manifest and its
// last the database, so one that was cut short shows. The manifest may come again,
// with what is known only at the end. The others are files of the data directory,
// under their own paths. A volume's image, which is mostly holes, comes as an empty
// entry that states its length, and then one for each extent of data, named PATH@OFFSET.
package backup

import (
	"fmt"
	"time"
)

const (
	formatVersion = 1
	manifestName  = "cubby-backup.json"
	// lengthRecord is the PAX record with a sparse file's length.
	lengthRecord = "CUBBY.length"
	// workPrefix starts the names of the temporary folders of a backup or a restore, in the data directory.
	workPrefix = ".backup-"
)

type Manifest struct {
	Format  int       `json:"format"`
	Version string    `json:"version"`
	TakenAt time.Time `json:"takenAt"`
	Paused  int       `json:"paused"`
	Volumes int       `json:"volumes"`
	// Interrupted lists the paused sandboxes that were running, of which FilesOnly have lost their processes.
	Interrupted []string `json:"interrupted,omitempty"`
	FilesOnly   int      `json:"filesOnly,omitempty"`
	// Running counts the running sandboxes that were left out.
	Running int `json:"running"`
	// Flaws names each thing that is left out or damaged, and says why.
	Flaws []string `json:"flaws,omitempty"`
}

func (m *Manifest) addFlaw(format string, args ...any) {
	// The cause may be text from a sandbox, of any length.
	m.Flaws = append(m.Flaws, fmt.Sprintf("%.1000s", fmt.Sprintf(format, args...)))
}
