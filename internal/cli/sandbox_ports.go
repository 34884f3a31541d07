package cli

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/agentapi"
)

func parsePort(text string, lowest uint64) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port < lowest {
		return 0, fmt.Errorf("%q is not a port: write a number from 1 to 65535", text)
	}
	return int(port), nil
}

func urlCommand() *cobra.Command {
	return &cobra.Command{
		Use: "url ID PORT", Short: "Print the URL of a web server in a sandbox",
		Example: `  curl "$(cubby sandbox url $id 3000)/health"`,
		RunE: withClient(func(c *invocation) error {
			number, err := parsePort(c.args[1], 1)
			if err != nil {
				return err
			}
			port, err := c.api.Port(c.ctx, c.args[0], number)
			if err != nil {
				return err
			}
			if port.TrafficAccessToken != "" && !c.wantJSON() {
				c.notice("this sandbox is private: send E2b-Traffic-Access-Token, which --json shows, " +
					"or use `cubby sandbox port-forward`")
			}
			return c.show(port, row(port.URL))
		}),
	}
}

// forwarding is one local port that leads to one of a sandbox.
type forwarding struct {
	Local    string `json:"local"`
	Port     int    `json:"port"`
	listener *net.TCPListener
}

// listenFor opens the local end of [LOCAL:]PORT.
func listenFor(address, pair string) (forwarding, error) {
	localText, remoteText, both := strings.Cut(pair, ":")
	if !both {
		remoteText = localText
	}
	remote, err := parsePort(remoteText, 1)
	if err != nil {
		return forwarding{}, err
	}
	if agentapi.OwnsPort(remote) {
		return forwarding{}, fmt.Errorf("port %d is Cubby's own", remote)
	}
	if _, err := parsePort(localText, 0); err != nil && localText != "" {
		return forwarding{}, err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(address, localText))
	if err != nil {
		return forwarding{}, fmt.Errorf("%w; write :%d to have a free port chosen", err, remote)
	}
	return forwarding{listener.Addr().String(), remote, listener.(*net.TCPListener)}, nil
}

func portForwardCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use: "port-forward ID [LOCAL:]PORT...", Short: "Carry local TCP ports into a sandbox, until Ctrl-C",
		Long: "Carry local TCP ports into a sandbox, until Ctrl-C. With an empty LOCAL, a free port is chosen.",
		Example: `  cubby sandbox port-forward $id 5432
  cubby sandbox port-forward $id 19229:9229 :6379`,
		RunE: withClient(func(c *invocation) error {
			var forwardings []forwarding
			var rows [][]string
			for _, pair := range c.args[1:] {
				each, err := listenFor(address, pair)
				if err != nil {
					return err
				}
				defer each.listener.Close()
				forwardings, rows = append(forwardings, each), append(rows, row(each.Local, "->", strconv.Itoa(each.Port)))
			}
			sandbox, err := attach(c, c.args[0], "")
			if err != nil {
				return err
			}
			if err := c.show(forwardings, rows...); err != nil {
				return err
			}
			ctx, stop := context.WithCancelCause(c.ctx)
			defer stop(nil)
			for _, each := range forwardings {
				go each.serve(ctx, c, sandbox, stop)
			}
			<-ctx.Done()
			return context.Cause(ctx)
		}),
	}
	cmd.Flags().StringVar(&address, "address", "127.0.0.1", "the local address; whoever reaches it needs no token")
	return cmd
}

// serve outlives a closed port, a pause and a restart of the server, but not the sandbox.
func (f forwarding) serve(ctx context.Context, c *invocation, sandbox *client.Sandbox, stop context.CancelCauseFunc) {
	for {
		conn, err := f.listener.AcceptTCP()
		if err != nil {
			stop(err)
			return
		}
		go func() {
			err := sandbox.Forward(ctx, conn, f.Port)
			if err == nil || ctx.Err() != nil {
				return
			}
			if _, gone := c.api.Info(ctx, sandbox.ID); client.IsNotFound(gone) {
				stop(gone)
				return
			}
			c.notice("a connection to port %d failed: %v", f.Port, err)
		}()
	}
}
