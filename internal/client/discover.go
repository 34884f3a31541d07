package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"cubby/internal/proto/local"
)

// The variables that name a server, its key, and the project that an operator selects.
const (
	URLVariable     = "CUBBY_URL"
	KeyVariable     = "CUBBY_API_KEY"
	ProjectVariable = "CUBBY_PROJECT"
)

// ErrNoServer says that CUBBY_URL is not set and no server runs on the data directory.
var ErrNoServer = errors.New("no server is running")

// DataDir returns given, or else CUBBY_DATA_DIR, or else the default.
func DataDir(given string) string {
	return cmp.Or(given, os.Getenv(local.DataDirVariable), local.DefaultDataDir)
}

// Discover returns a client for CUBBY_URL and CUBBY_API_KEY. If either is unset, it falls back to the user's login
// (unless a data directory is named), and then to the server that runs on DataDir(dataDir).
func Discover(dataDir string) (*Client, error) {
	serverURL := strings.TrimRight(strings.TrimSpace(os.Getenv(URLVariable)), "/")
	key := strings.TrimSpace(os.Getenv(KeyVariable))
	if serverURL != "" && key != "" {
		return New(serverURL, key)
	}
	if dataDir == "" && os.Getenv(local.DataDirVariable) == "" {
		login, err := loadLogin()
		if err != nil {
			return nil, err
		}
		if login.URL != "" && (serverURL == "" || serverURL == login.URL) {
			return New(login.URL, cmp.Or(key, login.Key))
		}
	}
	dataDir = DataDir(dataDir)
	localURL, err := LocalServer(dataDir)
	// The key on disk belongs to the local server, and must not be sent to another.
	if serverURL != "" && serverURL != localURL {
		return nil, fmt.Errorf("%s is set but %s is not: set both (`sudo cubby env` on the server's machine prints them)",
			URLVariable, KeyVariable)
	}
	if err != nil {
		return nil, err
	}
	if key == "" {
		saved, err := os.ReadFile(filepath.Join(dataDir, local.AdminKeyFile))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("the server keeps no key in %s: set %s to the key that it was started with",
				dataDir, KeyVariable)
		} else if err != nil {
			return nil, unreadable(err)
		}
		key = strings.TrimSpace(string(saved))
	}
	return New(localURL, key)
}

// LocalServer returns the URL of the server that runs on a data directory.
func LocalServer(dataDir string) (string, error) {
	none := fmt.Errorf("%w on %s: start one with `sudo cubby serve`, "+
		"or name another with `cubby login` or with %s and %s", ErrNoServer, dataDir, URLVariable, KeyVariable)
	path := filepath.Join(dataDir, local.ServerFile)
	saved, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", none
	} else if err != nil {
		return "", unreadable(err)
	}
	var server local.Server
	if err := json.Unmarshal(saved, &server); err != nil {
		return "", fmt.Errorf("%s is damaged (%w): restart the server, which writes it anew", path, err)
	}
	if !alive(server) {
		return "", none
	}
	return strings.TrimRight(server.URL, "/"), nil
}

// alive detects a stale server file, which a crash leaves. It checks both the process id and the port, since another
// program may have reused either.
func alive(server local.Server) bool {
	if server.PID <= 0 || errors.Is(syscall.Kill(server.PID, 0), syscall.ESRCH) {
		return false
	}
	u, err := url.Parse(server.URL)
	if err != nil {
		return false
	}
	conn, err := net.DialTimeout("tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), u.Scheme)), 10*time.Second)
	if err != nil {
		return !errors.Is(err, syscall.ECONNREFUSED)
	}
	_ = conn.Close()
	return true
}

func unreadable(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf(`%w: run this with sudo, or first run: eval "$(sudo cubby env)"`, err)
	}
	return err
}
