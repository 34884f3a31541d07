package users

import (
	"cmp"
	"math"
	"strconv"
	"strings"
)

// parse follows the C library: a malformed line is skipped, and the first of
// two entries wins. Root exists even in an image with no passwd file.
func parse(passwd, group string) *Accounts {
	accounts := &Accounts{
		byName:      map[string]User{},
		userNames:   map[uint32]string{},
		groupNames:  map[uint32]string{},
		memberships: map[string][]uint32{},
	}
	for _, fields := range records(passwd+"\nroot:x:0:0::/root", 6) {
		uid, uidOK := parseID(fields[2])
		gid, gidOK := parseID(fields[3])
		if uidOK && gidOK {
			name := fields[0]
			keepFirst(accounts.byName, name, User{Name: name, Home: cmp.Or(fields[5], "/"), UID: uid, GID: gid})
			keepFirst(accounts.userNames, uid, name)
		}
	}
	for _, fields := range records(group+"\nroot:x:0:", 4) {
		if gid, ok := parseID(fields[2]); ok {
			keepFirst(accounts.groupNames, gid, fields[0])
			for member := range strings.SplitSeq(fields[3], ",") {
				member = strings.TrimSpace(member)
				accounts.memberships[member] = append(accounts.memberships[member], gid)
			}
		}
	}
	return accounts
}

// records returns the fields of each line that has a name and at least minFields.
func records(text string, minFields int) (all [][]string) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) >= minFields && fields[0] != "" && fields[0][0] != '#' {
			all = append(all, fields)
		}
	}
	return all
}

// parseID rejects the largest number, which system calls treat as "no change".
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != math.MaxUint32
}

func keepFirst[K comparable, V any](entries map[K]V, key K, value V) {
	if _, ok := entries[key]; !ok {
		entries[key] = value
	}
}
