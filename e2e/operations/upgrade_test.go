package operations

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/model"
	"cubby/internal/storage/db"
)

func TestUpgradeFromEachRelease(t *testing.T) {
	t.Parallel()
	for _, release := range fixture.Releases {
		t.Run(release.Commit+" after a clean stop", func(t *testing.T) {
			old := storeWithRelease(t, release)
			backup := filepath.Join(t.TempDir(), "backup")
			if got := harness.Run(t, old.Server.Command(old.Server.Options.Binary, "backup", backup)); got.ExitCode != 0 {
				t.Fatal(got)
			}
			old.Server.Stop(t)
			upgrade(t, release, old, false)
			t.Run("its backup", func(t *testing.T) {
				restored := harness.Restore(t, old.Server.Options, backup, "restored")
				wantReadableSettings(t, restored, false)
				users.Admin(t, restored).Exits(0, "not checked: 0", "verify")
				old.UseStored(t, restored)
			})
		})
		t.Run(release.Commit+" after a crash", func(t *testing.T) {
			old := storeWithRelease(t, release)
			old.Server.Kill9(t)
			upgrade(t, release, old, true)
		})
	}
}

func storeWithRelease(t *testing.T, from fixture.Release) *fixture.ReleaseData {
	network := testnet.New(t)
	server := network.Start(harness.Options{Binary: harness.Release(t, from.Commit), Flags: []string{"--pool-size", "0"}})
	return fixture.StoreReleaseData(t, network, server)
}

// upgrade starts this build in place of the release, and uses all that it finds.
func upgrade(t *testing.T, from fixture.Release, old *fixture.ReleaseData, crashed bool) {
	server := old.Server
	wantReadableSettings(t, server, from.StoresPlainSettings)
	server.Options.Binary = harness.Binary(t)
	server.Restart(t)
	wantReadableSettings(t, server, false)
	users.Admin(t, server).Exits(0, "not checked: 1", "verify") // That is the volume, which is in use.
	old.UseRunning(t, crashed)
	old.UseStored(t, server)
}

// wantReadableSettings looks at every byte of the database and its log.
func wantReadableSettings(t *testing.T, server *harness.Server, want bool) {
	t.Helper()
	for _, value := range []string{fixture.StoredEnv, fixture.StoredHeader} {
		found := fixture.FilesHolding(t, server, value)
		if slices.ContainsFunc(found, func(path string) bool {
			return strings.HasPrefix(filepath.Base(path), "cubby.db")
		}) != want {
			t.Errorf("%s is in %v; want it in the database: %t", value, found, want)
		}
	}
}

func TestPlainRecordsOnAFullDiskAreEncryptedOnceThereIsRoom(t *testing.T) {
	s, fill, free := fixture.StartOnSmallDisk(t)
	s.Stop(t)
	// Without a key beside it, a store writes as the first release did. These need more room than the server keeps in reserve.
	key := filepath.Join(s.DataDir, db.KeyFileName)
	harness.Must(t, os.Rename(key, key+".aside"))
	records, err := db.Open(t.Context(), filepath.Join(s.DataDir, db.FileName))
	harness.Must(t, err)
	for i := range 32 {
		record := model.Sandbox{ID: fmt.Sprintf("plain%015d", i), Project: "default", State: model.Paused}
		record.Settings.Env = map[string]string{"LARGE": strings.Repeat("x", 1<<20)}
		harness.Must(t, records.InsertSandbox(t.Context(), record))
	}
	harness.Must(t, errors.Join(records.Close(), os.Rename(key+".aside", key)))
	fill()
	s.Restart(t)
	s.Call(t, "DELETE", fmt.Sprintf("/sandboxes/plain%015d", 0), nil, nil)
	free()
	db := openDatabase(t, s)
	harness.Eventually(t, func() error {
		var left int
		err := db.QueryRow(`SELECT count(*) + (SELECT count(*) FROM vacuum_due) FROM sandboxes WHERE record NOT ` +
			`LIKE 'sealed:%'`).Scan(&left)
		if left > 0 {
			return errors.New("plain values are left")
		}
		return err
	})
}
