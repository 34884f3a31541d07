package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"cubby/internal/cli/doctor"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host lacks for running sandboxes, and how to mend it",
		Args:  arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings := doctor.Examine(cmd.Context(), dataDir(cmd))
			var outcome error
			for _, finding := range findings {
				if finding.Status == doctor.Failed {
					outcome = exitCode(1)
				}
				if !wantJSON(cmd) {
					fmt.Fprintf(cmd.OutOrStdout(), "%-7s %-11s %s\n", finding.Status, finding.Check, finding.Detail)
				}
			}
			if wantJSON(cmd) {
				if err := printJSON(cmd, findings); err != nil {
					return err
				}
			}
			return outcome
		},
	}
}
