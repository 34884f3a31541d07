// Package e2e tests Cubby as its users meet it: real clients, a real server
// and real sandboxes. Run it with make test.
//
// Each area is a package of its own, and what areas share is under harness.
// Some tests need a quiet host, so scripts/test runs most areas one at a time.
// With go test, pass -p 1 for the same effect.
//
// The SDK suites are the folders of js and python. To add one, make a folder
// and a Go test that starts a server with the flags that it needs and calls
// NodeTest or Pytest. The JavaScript clients are pinned in package.json at the
// root, and the Python ones in python/requirements.
package e2e
