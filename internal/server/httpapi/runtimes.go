package httpapi

import (
	"net/http"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
)

func (s *Services) listRuntimes(c *call) error {
	return c.reply(http.StatusOK, describeAll(model.Runtimes, func(name string) rest.Runtime {
		can := s.Runtimes.Capabilities(name)
		described := rest.Runtime{
			Name: name, IsDefault: name == s.Templates.Runtime, Available: true,
			SavesMemory: can.MemorySnapshots, SavesMemoryWithVolumes: can.MemorySnapshots && !can.SharesNeedBoot,
		}
		if err := s.Sandboxes.CheckRuntime(c.Context(), name); err != nil {
			described.Available, described.Reason = false, err.Error()
		}
		return described
	}))
}
