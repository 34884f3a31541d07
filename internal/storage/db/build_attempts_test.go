package db_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/model"
)

// Whatever order builds end in, a tag means the last one asked for that succeeded, and only tagged builds keep an image.
func tagsFollowTheLatestGoodAttempt(t *testing.T, open opener) {
	s, ctx := open(t), t.Context()
	clock := time.Unix(0, 0)
	rapid.Check(t, func(t *rapid.T) {
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		template := model.Template{ID: "id", Project: "default", Name: "name", Kind: model.KindRecipe}
		defer func() { must(s.DeleteTemplate(ctx, template)) }()
		var attempts []model.Attempt
		building, tagged := map[string]bool{}, map[string]string{}
		t.Repeat(map[string]func(*rapid.T){
			"begin": func(t *rapid.T) {
				clock = clock.Add(time.Second)
				tags := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 2, rapid.ID).Draw(t, "tags")
				attempt, err := s.AddAttempt(ctx, model.Attempt{
					ID: fmt.Sprintf("%09d", clock.Unix()), Template: template, CreatedAt: clock, Tags: tags,
				})
				must(errors.Join(err, s.BeginAttempt(ctx, attempt.ID)))
				attempts, building[attempt.ID] = append(attempts, attempt), true
			},
			"finish": func(t *rapid.T) {
				if len(attempts) == 0 {
					return
				}
				attempt := rapid.SampledFrom(attempts).Draw(t, "attempt")
				err := s.FinishAttempt(ctx, model.Build{ID: attempt.ID, Template: template, CreatedAt: attempt.CreatedAt,
					Spec: model.MachineSpec{Image: attempt.ID}}, attempt.Tags)
				if (err == nil) != building[attempt.ID] {
					t.Fatalf("got %v", err)
				}
				delete(building, attempt.ID)
				if err == nil {
					for _, tag := range attempt.Tags {
						tagged[tag] = max(tagged[tag], attempt.ID)
					}
				}
			},
			"crash": func(t *rapid.T) {
				must(s.FailAllAttempts(ctx, rapid.SampledFrom([]string{"", "default"}).Draw(t, "project"), "crashed"))
				clear(building)
			},
			"": func(t *rapid.T) {
				tags, tagsErr := s.Tags(ctx, template.ID)
				images, imagesErr := s.Referenced(ctx)
				must(errors.Join(tagsErr, imagesErr))
				delete(images, "")
				got := map[string]string{}
				for _, tag := range tags {
					got[tag.Name] = tag.BuildID
				}
				if !maps.Equal(got, tagged) ||
					!slices.Equal(slices.Sorted(maps.Keys(images)), slices.Compact(slices.Sorted(maps.Values(tagged)))) {
					t.Fatalf("got tags %v and images %v, want %v", got, images, tagged)
				}
			},
		})
	})
}
