// Package cluster tests three nodes with a real PostgreSQL and bucket. Run it with make test-cluster.
package cluster
