package model

import "time"

// Volume is the record of a folder that outlives sandboxes.
type Volume struct {
	ID, Project, Name string
	SizeMB            int
	CreatedAt         time.Time
	// In a cluster, either Node has the volume's disk, or the bucket has it under the name OffloadedAs.
	Node, OffloadedAs string
}
