package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/storage/db"
)

// retag changes a template's builds or tags, and then drops the pools and memory snapshots of builds that are gone.
func (s *Service) retag(ctx context.Context, templateID string, change func() error) error {
	ctx = context.WithoutCancel(ctx)
	s.retagMu.Lock()
	defer s.retagMu.Unlock()
	before, err := s.Store.Builds(ctx, templateID)
	if err == nil {
		err = change()
	}
	if err != nil {
		return err
	}
	defer s.Artifacts.CollectSoon()
	defer s.syncPoolsLocked()
	after, err := s.Store.Builds(ctx, templateID)
	if err != nil {
		return nil //nolint:nilerr // The change is made, and pools and memory snapshots that nobody uses expire.
	}
	for _, old := range before {
		if !slices.ContainsFunc(after, func(kept model.Build) bool { return kept.ID == old.ID }) {
			s.Pools.Drop(old.ID)
		}
		if !slices.ContainsFunc(after, func(kept model.Build) bool { return warmIDOf(kept) == warmIDOf(old) }) {
			s.Warmer.Drop(old.Source())
		}
	}
	return nil
}

func warmIDOf(build model.Build) string { return cmp.Or(build.WarmID, build.ID) }

func (s *Service) checkPoolNames() error {
	for _, name := range s.pooledNames() {
		if _, err := parseReference(ownerIn(name, project.Default), name); err != nil {
			return fmt.Errorf("the template of a pool: %w", err)
		}
	}
	return nil
}

// syncPoolsLocked moves the operator's pools to the builds that their names now
// resolve to. A name with no build yet is skipped. The caller holds retagMu.
func (s *Service) syncPoolsLocked() {
	wanted := map[string]model.Build{}
	for _, name := range s.pooledNames() {
		owner := ownerIn(name, project.Default)
		ref, _ := parseReference(owner, name)
		build, err := s.Store.TaggedBuild(s.ctx, owner, ref.name, ref.tagOrDefault())
		if err != nil && !errors.Is(err, db.ErrNotFound) {
			return
		}
		if err == nil && build.Template.Kind == model.KindRecipe {
			wanted[name] = build
		}
		if old, had := s.pooled[name]; had && old != wanted[name].ID {
			s.Pools.Drop(old)
			delete(s.pooled, name)
		}
	}
	for name, build := range wanted {
		s.pooled[name] = build.ID
		pools := s.sizedPoolsOf(name)
		if count, chosen := s.PoolSizes[name]; chosen {
			pools = append(pools, SizedPool{Count: count})
		}
		s.setPools(build.Source(), pools)
	}
}
