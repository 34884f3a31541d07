// Package operations tests an operator's work: install, upgrade, backup, repair, metrics, the console and the benchmark.
package operations
