package cli

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/util/duration"
)

// pflag calls a flag's String only for the default that its help shows, so a flag with no default returns "".

// pairs is a flag that gathers KEY=VALUE. Commas and quotes are plain text.
type pairs map[string]string

func (p *pairs) Set(text string) error {
	key, value, found := strings.Cut(text, "=")
	if !found || key == "" {
		return errors.New("write it as KEY=VALUE")
	}
	if *p == nil {
		*p = pairs{}
	}
	(*p)[key] = value
	return nil
}

func (*pairs) String() string { return "" }
func (*pairs) Type() string   { return "KEY=VALUE" }

// variables is pairs, in which a bare NAME takes its value from our own
// environment, and so keeps a secret off the command line.
type variables struct{ *pairs }

func envFlag(cmd *cobra.Command, env *map[string]string) {
	cmd.Flags().VarP(variables{(*pairs)(env)}, "env", "e", "set a variable; a bare KEY passes on its value here (repeatable)")
}

func (v variables) Set(text string) error {
	if !strings.Contains(text, "=") {
		value, set := os.LookupEnv(text)
		if !set {
			return errors.New("no such variable is set here: write it as KEY=VALUE")
		}
		text += "=" + value
	}
	return v.pairs.Set(text)
}

// megabytes is a flag for a size: 512, 512M, 1.5G or 2GiB. Units are powers of 1024.
type megabytes int

var sizePattern = regexp.MustCompile(`^(\d{1,7}(?:\.\d+)?) ?(?:([mgt])(?:i?b)?)?$`)

func (m *megabytes) Set(text string) error {
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return errors.New("write a size like 512M or 2G, or plain megabytes")
	}
	number, err := strconv.ParseFloat(match[1], 64)
	if err != nil {
		return err
	}
	size := number * map[string]float64{"": 1, "m": 1, "g": 1 << 10, "t": 1 << 20}[match[2]]
	if size < 1 || size > 1<<30 {
		return errors.New("a size lies between 1M and 1024T")
	}
	*m = megabytes(size)
	return nil
}

func (m *megabytes) String() string {
	switch {
	case *m == 0:
		return "0"
	case *m%1024 == 0:
		return fmt.Sprintf("%dG", *m/1024)
	}
	return fmt.Sprintf("%dM", *m)
}

func (*megabytes) Type() string { return "size" }

func (m *megabytes) bytes() int64 { return int64(*m) << 20 }

// count is a flag for a number above zero, so that zero can mean unset.
type count int

func (c *count) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return errors.New("write a whole number, at least 1")
	}
	*c = count(n)
	return nil
}

func (c *count) String() string { return strconv.Itoa(int(*c)) }
func (*count) Type() string     { return "number" }

// lifetime is a flag for a sandbox's time to live. Unset, it leaves that to the server.
type lifetime struct{ seconds *int }

func (l *lifetime) Set(text string) error {
	d, err := duration.Parse(text)
	if err == nil {
		l.seconds = new(client.Seconds(d))
	}
	return err
}

func (*lifetime) String() string { return "" }
func (*lifetime) Type() string   { return "duration" }

// memoryUnless is the API's "memory" field for a --files-only flag.
func memoryUnless(filesOnly bool) *bool {
	if filesOnly {
		return new(false)
	}
	return nil
}

// timeFlag takes a date or a time, which the server parses, or a duration before now.
type timeFlag string

func (m *timeFlag) Set(text string) error {
	if ago, err := duration.Parse(text); err == nil {
		text = time.Now().Add(-ago).UTC().Format(time.RFC3339Nano)
	}
	*m = timeFlag(text)
	return nil
}

func (*timeFlag) String() string { return "" }
func (*timeFlag) Type() string   { return "time" }
