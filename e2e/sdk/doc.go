// Package sdk tests the E2B SDKs and command line, the code interpreter and the examples.
package sdk
