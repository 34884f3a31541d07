package template

import "cubby/internal/model"

// ReadyBuiltIns lists the built-in templates that can be used now, which have no records.
func (s *Service) ReadyBuiltIns() (sources []model.Source) {
	for name, template := range s.builtIns {
		if source, err := template.sourceIfReady(); err == nil && name == template.Name {
			sources = append(sources, source)
		}
	}
	return sources
}
