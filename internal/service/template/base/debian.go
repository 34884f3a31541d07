package base

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"cubby/internal/storage/image"
)

const (
	suite   = "trixie"
	keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

	// apt keeps these settings in the new system, though they are the host's.
	leftoverAptSettings = "/etc/apt/apt.conf.d/99mmdebstrap"
)

// Check returns what this host lacks for making the Debian image, and how to install it.
func Check() error {
	var missing []string
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		missing = append(missing, "mmdebstrap")
	}
	if _, err := os.Stat(keyring); err != nil {
		missing = append(missing, "debian-archive-keyring")
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("the base template needs %s: on Debian or Ubuntu run `sudo apt-get install %s`; "+
		"or start from an OCI image with --base-image",
		strings.Join(missing, " and "), strings.Join(missing, " "))
}

// withApt calls run with a folder that holds files, and with the last arguments of
// mmdebstrap: those that make it use this host's Debian mirrors.
func withApt(
	ctx context.Context, store *image.Store, files map[string][]byte, run func(work string, args []string) error,
) (err error) {
	if err := Check(); err != nil {
		return err
	}
	work, err := store.TempDir()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()

	apt := readHostApt(ctx)
	// The settings go by file, since a proxy's password must not show in a list of processes.
	files["apt.conf"] = []byte(apt.settings)
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(work, name), content, 0o600); err != nil {
			return err
		}
	}
	args := []string{"--mode=root", "--keyring=" + keyring, "--aptopt=" + filepath.Join(work, "apt.conf"), suite, "-"}
	return run(work, append(args, apt.sources...))
}

func addDebian(ctx context.Context, store *image.Store, draft *image.Draft, progress func(string)) (image.Image, error) {
	files := map[string][]byte{"dpkg.cfg": recipeFile("dpkg.cfg"), "customize.sh": recipeFile("customize.sh")}
	err := withApt(ctx, store, files, func(work string, common []string) error {
		args := append([]string{
			"--variant=apt", "--format=tar",
			"--dpkgopt=" + filepath.Join(work, "dpkg.cfg"),
			"--include=" + strings.Join(strings.Fields(string(recipeFile("packages"))), ","),
			`--customize-hook=chroot "$1" sh <customize.sh`,
		}, common...)
		progress("Making a Debian 13 image; this takes a few minutes, once")
		return runMmdebstrap(ctx, work, args, func(archive io.Reader) error { return draft.AddTar(ctx, archive) }, progress)
	})
	if err != nil {
		return image.Image{}, err
	}

	e := &editor{files: draft.Files}
	e.files.Remove(leftoverAptSettings)
	e.files.Remove("/root/.profile")
	e.write("/root/.bashrc", 0o644, recipeFile("bashrc"))
	e.write("/etc/pip.conf", 0o644, recipeFile("pip.conf"))
	e.write("/etc/sudoers.d/quick", 0o440, recipeFile("sudoers-quick"))
	// Without SHELL, bash reads the list of accounts each time it starts.
	return image.Image{Env: map[string]string{"SHELL": "/bin/bash"}}, e.err
}
