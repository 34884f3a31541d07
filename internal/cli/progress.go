package cli

import (
	"fmt"
	"os"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"cubby/internal/client"
	"cubby/internal/client/transfer"
)

// copied is what --json prints of one transfer.
type copied struct {
	From string `json:"from"`
	To   string `json:"to"`
	transfer.Report
}

// copyWithProgress runs a transfer, with a progress bar if standard error is a terminal, and reports skipped entries.
func copyWithProgress(c *invocation, from, to string, run func(transfer.Progress) (transfer.Report, error)) (copied, error) {
	progress, finish := transfer.Progress(nil), func() {}
	if isTerminal(os.Stderr) && !c.wantJSON() {
		progress, finish = progressBar(sanitize(from, ""))
	}
	report, err := run(progress)
	finish()
	for _, skip := range report.Skipped {
		c.notice("left out %q: %s", skip.Path, skip.Reason)
	}
	if err != nil {
		err = fmt.Errorf("copy %s: %w", from, err)
	}
	return copied{From: from, To: to, Report: report}, err
}

func getWithProgress(c *invocation, sandbox *client.Sandbox, remote, local string, maxSize megabytes) (copied, error) {
	return copyWithProgress(c, remote, local, func(progress transfer.Progress) (transfer.Report, error) {
		return transfer.Get(c.ctx, sandbox, remote, local, maxSize.bytes(), progress)
	})
}

func progressBar(name string) (progress transfer.Progress, finish func()) {
	bars := mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40))
	bar := bars.AddBar(0,
		mpb.PrependDecorators(decor.Name(name, decor.WCSyncSpaceR)),
		mpb.AppendDecorators(decor.Current(decor.SizeB1024(0), "% .1f"), decor.AverageSpeed(decor.SizeB1024(0), "  % .1f")))
	progress = func(done, total int64) {
		if total > 0 {
			bar.SetTotal(total, false)
		}
		bar.SetCurrent(done)
	}
	return progress, func() { bar.Abort(true); bars.Wait() }
}
