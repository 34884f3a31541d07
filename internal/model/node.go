package model

import (
	"slices"
	"strings"
	"time"
)

// ProtocolVersion must be the same on all nodes. It rises when a change to api/proto/cubby/node, or to what
// nodes expect of each other, would break the version before.
//
//	0: JSON over HTTP, in the first release
//	1: Connect, and encrypted records
const ProtocolVersion = 1

// NodeState says whether a node takes new work.
type NodeState string

// A node goes through these in order.
const (
	NodeStarting NodeState = "starting"
	NodeReady    NodeState = "ready"
	NodeDraining NodeState = "draining"
)

// Node is a member of a cluster.
type Node struct {
	// ID is the node's name, a slash, and a random id.
	ID, Address string
	// LeaseLeft is negative once the lease has expired.
	LeaseLeft time.Duration
	NodeStatus
}

// NodeName returns the part of a node's id that people know it by.
func NodeName(id string) string {
	name, _, _ := strings.Cut(id, "/")
	return name
}

// NodeStatus is what a node reports with each heartbeat.
type NodeStatus struct {
	State   NodeState `json:"state"`
	Version string    `json:"version"`
	// Protocol is the node's ProtocolVersion.
	Protocol int      `json:"protocol,omitempty"`
	Platform Platform `json:"platform"`
	Running  int      `json:"running"`
	// MemoryMB is the node's total memory, and RoomMB the most that one more sandbox could have.
	MemoryMB int `json:"memoryMB"`
	RoomMB   int `json:"roomMB"`
	// Load is the fraction of the node's memory that is reserved for sandboxes.
	Load  float64     `json:"load"`
	Pools []PoolCount `json:"pools,omitempty"`
	// Runtimes lists the runtimes that the node can run.
	Runtimes []string `json:"runtimes,omitempty"`
}

func (s NodeStatus) Runs(runtime string) bool {
	return slices.Contains(s.Runtimes, runtime)
}

// PoolKey identifies a pool. Machines with the same key are interchangeable.
type PoolKey struct {
	BuildID string `json:"buildID"`
	Runtime string `json:"runtime"`
	Size    Size   `json:"size"`
}

// PoolKey names the pool that serves sandboxes of a template build.
func (s Source) PoolKey() PoolKey { return PoolKey{s.BuildID, s.Spec.Runtime, s.Spec.Size} }

// PoolCount describes one pool of a node.
type PoolCount struct {
	TemplateID string `json:"templateID"`
	Alias      string `json:"alias,omitempty"`
	PoolKey
	Ready  int   `json:"ready"`
	Target int   `json:"target"`
	Hits   int64 `json:"hits"`
	Misses int64 `json:"misses"`
	// Error is why the last refill failed, and RetryAt when the next is due.
	Error   string    `json:"error,omitempty"`
	RetryAt time.Time `json:"retryAt,omitzero"`
}
