// Package network tests egress policy, secrets, ingress and custom domains.
package network
