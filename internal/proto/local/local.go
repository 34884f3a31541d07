// Package local names the files by which clients on the same machine discover a server.
package local

const (
	// DefaultDataDir is the data directory unless a flag or DataDirVariable names another.
	DefaultDataDir = "/var/lib/cubby"
	// DataDirVariable is the environment variable that names the data directory.
	DataDirVariable = "CUBBY_DATA_DIR"
	// ServerFile, in the data directory, holds a Server as JSON. It outlives a crash.
	ServerFile = "server.json"
	// AdminKeyFile, in the data directory, holds the admin key. Only its owner reads it.
	AdminKeyFile = "admin.key"
)

// Server says where the server of a data directory listens.
type Server struct {
	URL string `json:"url"`
	PID int    `json:"pid"`
}

// BackupTokenHeader carries the proof that a client can read the server's key.
const BackupTokenHeader = "X-Cubby-Backup-Token"
