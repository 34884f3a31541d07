// Package tenancy tests projects, keys, quotas, profiles and escalations.
package tenancy
