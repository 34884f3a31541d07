// Package volume tests volumes, through the API and the SDKs and across restarts.
package volume
