// Package version identifies the running binary.
package version

import (
	"runtime"
	"runtime/debug"
)

// Build says what a binary was made from.
type Build struct {
	// Version is the git tag, or else one that Go makes of the commit's time and hash.
	Version  string `json:"version"`
	GVisor   string `json:"gvisor,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Get describes the running binary. One that is only a client has no gVisor.
func Get() Build {
	build := Build{Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	info, known := debug.ReadBuildInfo()
	if !known {
		return build
	}
	build.Version = info.Main.Version
	for _, module := range info.Deps {
		if module.Path == "gvisor.dev/gvisor" {
			build.GVisor = module.Version
		}
	}
	return build
}
