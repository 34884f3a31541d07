package bench

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestRunsTakeTurnsUntilEachHasReturned(t *testing.T) {
	order := ""
	run := func(name string, turns int) func(func()) {
		return func(endTurn func()) {
			for range turns {
				order += name
				endTurn()
			}
			order += strings.ToUpper(name)
		}
	}
	inTurns(run("a", 1), run("b", 3))
	if order != "abAbbB" {
		t.Fatalf("the order was %s", order)
	}
}

func TestTheOtherBuildReplacesEachRowsBaseline(t *testing.T) {
	rows := againstBuild([]Row{
		figure("life", "ms", 40).ofOtherBuild(0.45),
		figure("life", "commits", 3),
		compare("echo", []float64{11}, "runc", []float64{0}, 0.75),
		compare("echo", []float64{11}, "a spawn", []float64{5}, 1.2),
		figure("memory", "MB", 16).atMost(15),
		figure("idle", "statements", 0),
		compare("new", []float64{7}, "runc", []float64{0}, 1),
	}, []Row{
		figure("life", "commits", 3), figure("life", "ms", 100), figure("echo", "ms", 10), figure("memory", "MB", 32),
		figure("idle", "statements", 0),
	})
	type verdict struct {
		work, against string
		ratio, target float64
		met           bool
	}
	var got []verdict
	for _, row := range rows {
		got = append(got, verdict{row.Work, row.Against, row.Ratio, row.Target, row.Met})
	}
	want := []verdict{
		{"life", otherBuild, 0.4, 0.45, true},
		{"life", otherBuild, 1, 1, true},
		{"echo", otherBuild, 1.1, 1, false},
		{"memory", otherBuild, 0.5, 15, false},
		{"idle", otherBuild, 0, 1, true},
		{"new", "", 0, 0, true},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if _, err := json.Marshal(rows); err != nil {
		t.Error(err)
	}
}

func TestSustainedStandsForItsBenchmarks(t *testing.T) {
	chosen, err := choose([]string{"spawn", Sustained, "pool"})
	if err != nil || len(chosen) != 1+len(sustainedBenchmarks) || chosen[0].name != "pool" {
		t.Errorf("got %v, %v", chosen, err)
	}
	if all, err := choose(nil); err != nil || len(all) != len(benchmarks) {
		t.Errorf("with no names, got %v, %v", all, err)
	}
	if _, err := choose([]string{"pool", "nothing"}); err == nil {
		t.Error("an unknown name was accepted")
	}
}

func TestAFailureInAnyGoroutineEndsTheBenchmark(t *testing.T) {
	failure := errors.New("failure")
	err := catch(func() {
		parallel(3, 2, func(i int) { check([]error{nil, failure, nil}[i]) })
		t.Error("the benchmark went on")
	})
	if !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
}
