package operations

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/testnet"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/ids"
)

func TestConsole(t *testing.T) {
	t.Parallel()
	server := testnet.New(t).Start(harness.Options{})
	server.Stop(t)
	addCrowd(t, server.DataDir, 10_000)
	server.Restart(t)
	server.NodeTest(t, "console", "CUBBY_TEST_SCREENSHOTS="+os.Getenv("CUBBY_TEST_SCREENSHOTS"))
}

// addCrowd writes records of paused sandboxes that have no snapshots, since real ones would take 100 GB.
func addCrowd(t *testing.T, dataDir string, count int) {
	records, err := db.Open(t.Context(), filepath.Join(dataDir, db.FileName))
	harness.Must(t, err)
	defer records.Close()
	harness.Must(t, records.AddProject(t.Context(), model.Project{Name: "crowd"}))
	record := model.Sandbox{Project: "crowd", State: model.Paused, StartedAt: time.Now()}
	record.TemplateID, record.Alias, record.Spec.Size = "base", "base", sandbox.DefaultSize
	for n := 1; n <= count; n++ {
		record.ID, record.StartedAt, record.Settings.Metadata = ids.New(), record.StartedAt.Add(-time.Minute),
			map[string]string{"n": fmt.Sprint(n)}
		harness.Must(t, records.InsertSandbox(t.Context(), record))
	}
}
