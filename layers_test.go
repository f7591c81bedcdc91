package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// A top folder imports only those before it.
var layers = []string{
	"sys", "text", "lockfile", "status", "gpu", "data", "job", "task", "wrap", "user", "pool", "backend", "view", "cli",
}

func TestImportsRunOneWay(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	folder := func(path string) string {
		name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(path, "gpurun/"), "internal/"), "/")
		return name
	}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		own := slices.Index(layers, folder(paths[0]))
		if own < 0 {
			if strings.HasPrefix(paths[0], "gpurun/internal/") && folder(paths[0]) != "test" {
				t.Errorf("%s is in no layer", paths[0])
			}
			continue
		}
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, "gpurun/") && slices.Index(layers, folder(imported)) > own {
				t.Errorf("%s imports %s, which is above it", paths[0], imported)
			}
		}
	}
}
