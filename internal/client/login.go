package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"cubby/internal/util/durable"
)

// Login is a server and its key, as `cubby login` keeps them.
type Login struct {
	URL string `json:"url"`
	Key string `json:"key"`
}

func LoginPath() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "cubby", "login.json"), err
}

// Save replaces the user's login, in a file that only they can read.
func (l Login) Save() error {
	path, err := LoginPath()
	if err != nil {
		return err
	}
	encoded, err := json.MarshalIndent(l, "", "  ")
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	return durable.WriteFile(path, encoded)
}

// loadLogin returns the zero Login if the user has none.
func loadLogin() (login Login, err error) {
	path, err := LoginPath()
	if err != nil {
		return login, nil // Without a home there is no login either.
	}
	saved, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return login, nil
	} else if err != nil {
		return login, err
	}
	if json.Unmarshal(bytes.TrimPrefix(saved, []byte("\ufeff")), &login) != nil || login.URL == "" || login.Key == "" {
		return login, fmt.Errorf("%s is not JSON with a url and a key: run `cubby login` again, or `cubby logout`", path)
	}
	return login, nil
}
