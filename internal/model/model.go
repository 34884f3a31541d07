// Package model holds the records that the server's packages share, and the rules that depend on a record alone.
//
// A type with JSON tags is stored or sent between nodes in that form, so its tags are never renamed or removed.
package model

import "time"

// Now has the database's precision, so that a record reads back equal.
func Now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
