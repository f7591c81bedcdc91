package confine

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

func TestEveryPackageThatMayStartProcessesIsConfined(t *testing.T) {
	type source struct {
		ImportPath, Dir                    string
		GoFiles, TestGoFiles, XTestGoFiles []string
		Imports, TestImports, XTestImports []string
	}
	listing, err := exec.Command("go", "list", "-e", "-json", "../../../...").Output()
	check(t, err)
	packages := map[string]source{}
	for stream := json.NewDecoder(bytes.NewReader(listing)); stream.More(); {
		var p source
		check(t, stream.Decode(&p))
		packages[p.ImportPath] = p
	}
	mentions := func(dir string, files []string, pattern *regexp.Regexp) bool {
		return slices.ContainsFunc(files, func(name string) bool {
			code, err := os.ReadFile(filepath.Join(dir, name))
			check(t, err)
			return pattern.Match(code)
		})
	}
	starts := regexp.MustCompile(`exec\.(Command|Cmd)|StartProcess\(|ForkExec\(`)
	enters := regexp.MustCompile(`(testbed|confine)\.Main\(m\)|\{ Main\(m\) \}`)
	known := map[string]bool{}
	var mayStart func(path string) bool
	mayStart = func(path string) bool {
		if _, seen := known[path]; !seen {
			p := packages[path] // empty for those of other modules
			known[path] = mentions(p.Dir, p.GoFiles, starts) || slices.ContainsFunc(p.Imports, mayStart)
		}
		return known[path]
	}
	if !mayStart("gpurun") {
		t.Fatal("the search does not see that gpurun starts processes")
	}
	for path, p := range packages {
		tests, imports := slices.Concat(p.TestGoFiles, p.XTestGoFiles), slices.Concat(p.TestImports, p.XTestImports)
		risky := mayStart(path) || mentions(p.Dir, tests, starts) || slices.ContainsFunc(imports, mayStart)
		if len(tests) > 0 && risky && !mentions(p.Dir, tests, enters) {
			t.Errorf("%s needs: func TestMain(m *testing.M) { confine.Main(m) }", path)
		}
	}
}
