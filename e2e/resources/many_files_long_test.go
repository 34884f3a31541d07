//go:build long

package resources

import (
	"testing"
)

func TestLongADefaultSandboxWith300000FilesSurvivesEverySave(t *testing.T) {
	manyFilesSurviveEverySave(t, 1024, 300_000, 600)
}
