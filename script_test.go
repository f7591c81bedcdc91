package main

import (
	"path/filepath"
	"slices"
	"testing"

	"gpurun/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// TestScript runs testdata/script/TOPIC/NAME.txtar as TestScript/TOPIC/NAME.
func TestScript(t *testing.T) {
	scripts, err := filepath.Glob("testdata/script/*/*.txtar")
	if err != nil || len(scripts) == 0 {
		t.Fatalf("no scripts under testdata/script (%v)", err)
	}
	var topics []string
	for _, script := range scripts {
		topics = append(topics, filepath.Dir(script))
	}
	for _, topic := range slices.Compact(topics) {
		t.Run(filepath.Base(topic), func(t *testing.T) {
			t.Parallel()
			testbed.RunScripts(t, topic)
		})
	}
}
