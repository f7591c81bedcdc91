package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"gpurun/internal/cli"
	"gpurun/internal/test/testbed"
)

func page(path string) string { return string(must(os.ReadFile(path))) }

func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestReadmeExamplesRun(t *testing.T) {
	t.Parallel()
	readme, bed := page("README.md"), testbed.New(t)
	first := captures(`(?m)^    (.*go run \. .*)$`, readme)
	// The Bed's gpurun is built from this very directory.
	if len(first) != 1 || outputIn(t, bed, "sh", "-c", strings.Replace(first[0], "go run .", "gpurun", 1)) != "0,1\n" {
		t.Errorf("%q does not print 0,1", first)
	}

	bed.GPUs("cards 2")
	place(t, bed.Path("bin/python"), []byte("#!/bin/sh\necho \"$* on $GPURUN_NUM\" >>ran\n"))
	if err := os.Chmod(bed.Path("bin/python"), 0o700); err != nil {
		t.Fatal(err)
	}
	examples := strings.Join(captures("(?s)```sh\n(.*?)```", readme), "")
	ran := strings.Split(outputIn(t, bed, "sh", "-ec", "PATH=$PWD/bin:$PATH\n"+examples+"gpurun --wait 3; sort ran"), "\n")
	want := []string{"3", "eval.py on 1", "train.py --lr 1e-3 on 1", "train.py --lr 1e-4 on 1", "train.py on 2", ""}
	if !slices.Equal(ran, want) {
		t.Errorf("got %q, want %q", ran, want)
	}
}

func TestHelpManPageAndReferenceHaveTheSameFlags(t *testing.T) {
	t.Parallel()
	const synopsis = `((?:-\w, )?--[a-z-]+(?: [^ \n]+?)?)`
	help := captures(`(?m)^  `+synopsis+`  `, outputIn(t, testbed.New(t), "gpurun", "--help", "all"))
	if len(help) < 50 {
		t.Fatalf("the help has only %q", help)
	}
	for name, got := range map[string][]string{
		"the man page":  captures(`(?m)^\\fB`+synopsis+`\\fR$`, strings.ReplaceAll(cli.Manual("1", time.Time{}), `\-`, "-")),
		"the reference": captures("(?m)^\\| `"+synopsis+"` \\|", strings.ReplaceAll(page("docs/reference.md"), `\|`, "|")),
	} {
		if !slices.Equal(got, help) {
			t.Errorf("%s has\n%q\nand the help has\n%q", name, got, help)
		}
	}
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	for _, path := range append(must(filepath.Glob("docs/*.md")), "README.md", "CHANGELOG.md") {
		for _, link := range captures(`\]\(([^):]+)\)`, page(path)) {
			target, anchor, _ := strings.Cut(link, "#")
			if target = filepath.Join(filepath.Dir(path), target); strings.HasPrefix(link, "#") {
				target = path
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if anchor != "" && !slices.Contains(anchors(page(target)), anchor) {
				t.Errorf("%s: %s has no heading %s", path, target, anchor)
			}
		}
	}
}

func anchors(text string) []string {
	headings := captures(`(?m)^#+ (.*)$`, strings.ToLower(text))
	for i, heading := range headings {
		headings[i] = strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(heading, ""), " ", "-")
	}
	return headings
}
