package mcp

import (
	"context"
	"fmt"
	"strings"

	"cubby/internal/client"
)

type statusInput struct {
	repoInput
	Offset int `json:"offset,omitempty" jsonschema:"How many files to skip"`
}

type fileStatus struct {
	Name              string `json:"name"`
	Status            string `json:"status" jsonschema:"conflict, renamed, copied, deleted, added, modified, typechange or untracked"`
	IndexStatus       string `json:"indexStatus"`
	WorkingTreeStatus string `json:"workingTreeStatus"`
	Staged            bool   `json:"staged"`
	RenamedFrom       string `json:"renamedFrom,omitempty"`
}

type repoStatus struct {
	CurrentBranch  string       `json:"currentBranch,omitempty"`
	Upstream       string       `json:"upstream,omitempty"`
	Ahead          int          `json:"ahead"`
	Behind         int          `json:"behind"`
	Detached       bool         `json:"detached"`
	FileStatus     []fileStatus `json:"fileStatus"`
	IsClean        bool         `json:"isClean"`
	HasChanges     bool         `json:"hasChanges"`
	HasStaged      bool         `json:"hasStaged"`
	HasUntracked   bool         `json:"hasUntracked"`
	HasConflicts   bool         `json:"hasConflicts"`
	TotalCount     int          `json:"totalCount"`
	StagedCount    int          `json:"stagedCount"`
	UnstagedCount  int          `json:"unstagedCount"`
	UntrackedCount int          `json:"untrackedCount"`
	ConflictCount  int          `json:"conflictCount"`
	pagination
}

func gitStatus(ctx context.Context, sandbox *client.Sandbox, in statusInput) (repoStatus, error) {
	printed, err := git(ctx, sandbox, in.RepoPath, "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-z")
	status := parseStatus(printed)
	status.FileStatus, status.pagination = page(status.FileStatus, in.Offset, identity)
	return status, err
}

// pathField says which field is the path in each kind of record: changed, renamed and unmerged.
var pathField = map[string]int{"1": 8, "2": 9, "u": 10}

// parseStatus reads version 2 of git's porcelain format, with NUL between records.
func parseStatus(printed string) (s repoStatus) {
	for printed != "" {
		var record string
		record, printed, _ = strings.Cut(printed, "\x00")
		kind, rest, _ := strings.Cut(record, " ")
		fields := strings.SplitN(record, " ", pathField[kind]+1)
		switch {
		case kind == "#":
			s.readHeader(rest)
		case kind == "?":
			s.add(fileStatus{Name: rest, Status: "untracked", IndexStatus: "?", WorkingTreeStatus: "?"})
		case len(fields) > 1 && len(fields[1]) == 2:
			letters := strings.ReplaceAll(fields[1], ".", " ")
			file := fileStatus{
				Name: fields[len(fields)-1], Status: "conflict",
				IndexStatus: letters[:1], WorkingTreeStatus: letters[1:], Staged: letters[0] != ' ',
			}
			if kind != "u" {
				file.Status = statusWord(letters)
			}
			if kind == "2" {
				file.RenamedFrom, printed, _ = strings.Cut(printed, "\x00")
			}
			s.add(file)
		}
	}
	s.UnstagedCount = s.TotalCount - s.StagedCount
	s.IsClean, s.HasChanges = s.TotalCount == 0, s.TotalCount > 0
	s.HasStaged, s.HasUntracked, s.HasConflicts = s.StagedCount > 0, s.UntrackedCount > 0, s.ConflictCount > 0
	return s
}

func (s *repoStatus) readHeader(header string) {
	switch name, value, _ := strings.Cut(header, " "); name {
	case "branch.head":
		s.Detached = value == "(detached)"
		if !s.Detached {
			s.CurrentBranch = value
		}
	case "branch.upstream":
		s.Upstream = value
	case "branch.ab":
		_, _ = fmt.Sscanf(value, "+%d -%d", &s.Ahead, &s.Behind)
	}
}

func (s *repoStatus) add(file fileStatus) {
	s.FileStatus = append(s.FileStatus, file)
	s.TotalCount++
	if file.Staged {
		s.StagedCount++
	}
	switch file.Status {
	case "untracked":
		s.UntrackedCount++
	case "conflict":
		s.ConflictCount++
	}
}

// statusWord names the more significant of a file's two changes. Git's status letter is the word's first letter.
func statusWord(letters string) string {
	for _, word := range []string{"renamed", "copied", "deleted", "added", "modified", "typechange"} {
		if strings.Contains(letters, strings.ToUpper(word[:1])) {
			return word
		}
	}
	return "unknown"
}
