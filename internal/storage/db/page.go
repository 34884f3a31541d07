package db

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"cubby/internal/util/apierr"
)

// Page asks for part of a list that is ordered by time and then id.
type Page struct {
	// Limit of 0 means everything.
	Limit int
	// After is the token that came with the page before.
	After     string
	Ascending bool
}

// conditions builds a WHERE clause with numbered parameters.
type conditions struct {
	clauses []string
	args    []any
}

// matching starts the conditions with a clause as for add.
func matching(clause string, args ...any) (c conditions) {
	c.add(clause, args...)
	return c
}

// add appends a clause in which each ? stands for the next of args.
func (c *conditions) add(clause string, args ...any) {
	for _, arg := range args {
		c.args = append(c.args, arg)
		clause = strings.Replace(clause, "?", "$"+strconv.Itoa(len(c.args)), 1)
	}
	c.clauses = append(c.clauses, clause)
}

// addUnlessEmpty adds a clause in which every ? stands for value.
func (c *conditions) addUnlessEmpty(clause, value string) {
	if value != "" {
		c.add(clause, slices.Repeat([]any{value}, strings.Count(clause, "?"))...)
	}
}

// addAnyOf adds a clause in which ? stands for a list of values, unless there are none.
func (c *conditions) addAnyOf(clause string, values []string) {
	if len(values) == 0 {
		return
	}
	args := make([]any, len(values))
	for i, value := range values {
		args[i] = value
	}
	c.add(strings.Replace(clause, "?", "?"+strings.Repeat(", ?", len(values)-1), 1), args...)
}

func (c *conditions) where() string { return " WHERE " + strings.Join(c.clauses, " AND ") }

// paged returns the WHERE, ORDER BY and LIMIT clauses. It asks for one extra row, to learn whether more follow.
func (c *conditions) paged(page Page, timeColumn, idColumn string) (string, error) {
	beyond, direction := "<", "DESC"
	if page.Ascending {
		beyond, direction = ">", "ASC"
	}
	if page.After != "" {
		decoded, _ := base64.RawURLEncoding.DecodeString(page.After)
		digits, id, _ := strings.Cut(string(decoded), " ")
		micros, err := strconv.ParseInt(digits, 10, 64)
		if err != nil || id == "" {
			return "", apierr.New(apierr.Invalid, "nextToken is not one that this server gave out")
		}
		c.add(fmt.Sprintf("(%s, %s) %s (?, ?)", timeColumn, idColumn, beyond), micros, id)
	}
	tail := fmt.Sprintf("%s ORDER BY %s %s, %s %[3]s", c.where(), timeColumn, direction, idColumn)
	if page.Limit > 0 {
		tail += fmt.Sprintf(" LIMIT %d", page.Limit+1)
	}
	return tail, nil
}

// queryPage returns one page of a list, and the next page's token. The list is sorted by two columns, whose values in
// a record position returns. A damaged row makes the page shorter, and does not end the list.
func queryPage[T any](
	ctx context.Context, s *Store, scan scanFunc[T], query string, match conditions, page Page,
	timeColumn, idColumn string, position func(T) (time.Time, string),
) (found []T, next string, err error) {
	tail, err := match.paged(page, timeColumn, idColumn)
	if err != nil {
		return nil, "", err
	}
	rows, err := queryAll(ctx, s, keepingDamage(scan), query+tail, match.args...)
	if page.Limit > 0 && len(rows) > page.Limit {
		rows = rows[:page.Limit]
		at, id := position(rows[page.Limit-1].value)
		next = base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d %s", at.UnixMicro(), id))
	}
	for _, row := range rows {
		if row.damage != nil {
			logSkipped(row.damage)
			continue
		}
		found = append(found, row.value)
	}
	return found, next, err
}
