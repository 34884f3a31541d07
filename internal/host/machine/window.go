//go:build !soak

package machine

import "time"

// DemandWindow is how long a host remembers a start, and keeps machines ready for more like it.
const DemandWindow = 5 * time.Minute
