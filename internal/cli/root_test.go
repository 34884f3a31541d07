package cli

import (
	"slices"
	"testing"

	"github.com/spf13/cobra"
)

func TestUsageLinesBoundTheArguments(t *testing.T) {
	for use, want := range map[string][]int{
		"list":                            {0},
		"build [NAME[:TAG]]":              {0, 1},
		"import NAME[:TAG] ARCHIVE":       {2},
		"put ID LOCAL [REMOTE]":           {2, 3},
		"delete NAME[:TAG]...":            {1, 2, 3, 4},
		"port-forward ID [LOCAL:]PORT...": {2, 3, 4},
	} {
		var accepted []int
		for n := range 5 {
			if argumentsOf(use)(&cobra.Command{Use: use}, slices.Repeat([]string{"x"}, n)) == nil {
				accepted = append(accepted, n)
			}
		}
		if !slices.Equal(accepted, want) {
			t.Errorf("%q takes %v arguments, want %v", use, accepted, want)
		}
	}
}
