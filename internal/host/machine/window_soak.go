//go:build soak

package machine

import "time"

// DemandWindow is short here, so that the soak soon sees the server at rest.
const DemandWindow = 30 * time.Second
