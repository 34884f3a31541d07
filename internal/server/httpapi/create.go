package httpapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/sandbox"
)

var validIdempotencyKey = regexp.MustCompile(`^[A-Za-z0-9_.:-]+$`)

func (s *Services) createSandbox(c *call, body rest.NewSandbox) error {
	if err := refuseUnsupported(body); err != nil {
		return err
	}
	request := sandbox.CreateRequest{
		Profile:              body.Profile,
		Template:             body.TemplateID,
		Runtime:              body.Runtime,
		Timeout:              seconds(body.Timeout),
		Fresh:                body.Fresh,
		AutoPauseNeedsMemory: isTrue(body.AutoPauseMemory),
		Settings: model.Settings{
			Metadata:           body.Metadata,
			Env:                body.EnvVars,
			AutoPause:          body.AutoPause,
			AutoPauseFilesOnly: isFalse(body.AutoPauseMemory),
			AutoResume:         body.AutoResume != nil && body.AutoResume.Enabled,
			Retention:          retention(body.PausedRetentionSeconds),
		},
	}
	size := model.Size{CPUs: body.CPUCount, MemoryMB: body.MemoryMB, DiskMB: body.DiskSizeMB}
	var err error
	if request.Size, err = sandbox.NamedSize(body.Size, size); err != nil {
		return err
	}
	if request.Settings.IdleTimeout, err = idleTimeout(body); err != nil {
		return err
	}
	request.IdleTimeoutByProfile = request.Settings.IdleTimeout == 0
	if request.IdempotencyKey, request.RequestHash, err = c.idempotency(body); err != nil {
		return err
	}
	if request.Settings.Network, err = s.readNetwork(c, body); err != nil {
		return err
	}
	mounts := describeAll(body.VolumeMounts, func(mount rest.VolumeMount) model.VolumeMount {
		return model.VolumeMount{Name: mount.Name, Path: mount.Path}
	})
	if request.Settings.Volumes, err = s.Volumes.Resolve(c.Context(), c.project(), mounts); err != nil {
		return err
	}
	record, err := s.Sandboxes.Create(c.Context(), request)
	if err != nil {
		return err
	}
	c.target, c.detail = record.ID, "from "+cmp.Or(record.Alias, record.TemplateID)
	return c.reply(http.StatusCreated, s.describeAccess(c, record))
}

// idleTimeout reads idleTimeoutMs, or else the metadata that stands for it, since the SDKs have no such option.
func idleTimeout(body rest.NewSandbox) (time.Duration, error) {
	const key, most = "cubby.idleTimeoutMs", math.MaxInt64 / int64(time.Millisecond)
	count := body.IdleTimeoutMs
	if text, found := body.Metadata[key]; found && count == 0 {
		var err error
		if count, err = strconv.ParseInt(text, 10, 64); err != nil {
			return 0, invalid("the metadata %s is %.50q, and must be a whole number of milliseconds", key, text)
		}
	}
	return time.Duration(min(max(count, -most), most)) * time.Millisecond, nil
}

func refuseUnsupported(body rest.NewSandbox) error {
	switch {
	case body.Mcp != nil:
		return invalid("Cubby does not support mcp, E2B's gateway to MCP servers; start the server that you need as a command")
	case body.Iam != nil:
		return invalid("Cubby does not support iam: it issues no identity tokens")
	case isFalse(body.Secure):
		return invalid("Cubby does not support secure: false; every sandbox needs its token")
	}
	return nil
}

// idempotency returns the request's idempotency key, if it has one, and a hash of its decoded body.
func (c *call) idempotency(body any) (key, hash string, err error) {
	if key = c.Header.Get("Idempotency-Key"); key == "" {
		return "", "", nil
	}
	if len(key) > 255 || !validIdempotencyKey.MatchString(key) {
		return "", "", invalid("Idempotency-Key must be 1 to 255 letters, digits and _ . : -")
	}
	canonical, err := json.Marshal(body)
	return key, fmt.Sprintf("%x", sha256.Sum256(canonical)), err
}

// retention maps null to zero, which means for ever. An explicit 0 therefore becomes 1ns, which is refused as too short.
func retention(count *int64) time.Duration {
	if count == nil {
		return 0
	}
	return max(*seconds(count), 1)
}
