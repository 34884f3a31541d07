package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
)

// benchProgram is a binary of its own, so that no server or sandbox carries the benchmark's code.
const benchProgram = "cubby-bench"

func benchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "bench [NAME...]",
		Short: "Measure Cubby on this host, against baselines in the same run",
		Long: `Measure Cubby on this host, against baselines in the same run.

This runs the program cubby-bench. "cubby bench --help" lists its benchmarks and flags.`,
		Args:               cobra.ArbitraryArgs,
		DisableFlagParsing: true,
		RunE:               func(_ *cobra.Command, args []string) error { return execBench(nil, args) },
		ValidArgsFunction: func(_ *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
			// The first argument is cobra's completion request, with or without descriptions.
			_ = execBench(os.Args[1:2], append(args, word)) // Without the program there is nothing to offer.
			return nil, cobra.ShellCompDirectiveNoFileComp
		},
	}
}

// execBench replaces this process with cubby-bench, and has it measure this binary. It returns only if that fails.
func execBench(request, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := exec.LookPath(filepath.Join(filepath.Dir(self), benchProgram))
	if err != nil {
		program, err = exec.LookPath(benchProgram)
	}
	if err != nil {
		return fmt.Errorf("the benchmark is the program %s, which is neither in %s nor in PATH. "+
			"It comes in Cubby's packages and Linux archives; in a clone, run `make build` or `make install`",
			benchProgram, filepath.Dir(self))
	}
	argv := slices.Concat([]string{program}, request, []string{"--binary=" + self}, args)
	return fmt.Errorf("cannot run %s: %w", program, syscall.Exec(program, argv, os.Environ()))
}
