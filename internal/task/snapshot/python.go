package snapshot

import (
	"bytes"
	"cmp"
	_ "embed" // for the shim
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gpurun/internal/job"
	"gpurun/internal/sys/atomicfile"
	"gpurun/internal/sys/shell"
	"gpurun/internal/task/code"
	"gpurun/internal/task/program"
	"gpurun/internal/text/display"
)

//go:embed sitecustomize.py
var shim []byte

// installShim has every Python in the task import the project from the copy, however it was installed.
func (s *session) installShim(durable bool) error {
	dir := s.file(pythonName)
	return cmp.Or(os.Mkdir(dir, 0o700), atomicfile.Write(dir+"/sitecustomize.py", shim, 0o600, durable),
		atomicfile.Write(dir+"/top", []byte(s.Top), 0o600, durable))
}

// Warnings says where a command is seen to get round a snapshot of its directory.
func Warnings(spec *job.Spec) (warnings []string) {
	dir, _ := filepath.EvalSymlinks(spec.Dir) // Take has done so
	top, escape := cmp.Or(code.Top(dir), dir), isolatedPython(strings.Fields(strings.Join(spec.Args, " ")))
	for _, name := range code.Named(&spec.Command) {
		file := name
		if !filepath.IsAbs(name) {
			file = dir + "/" + name
		}
		isScript := slices.Contains([]string{".sh", ".bash", ".sbatch", ".slurm"}, filepath.Ext(name))
		if !isScript || stampOf(file).size > smallFile {
			continue
		}
		data, _ := os.ReadFile(file) // it may be no file
		script := string(data)
		if namesDir(script, top) || namesDir(script, spec.Dir) {
			warnings = append(warnings, fmt.Sprintf("%s names %s, which cannot be mapped into the snapshot; "+
				"what it runs from there may be newer, so use a relative path", display.Text(name), display.Text(top)))
		}
		kept := strings.Count(script, "$PYTHONPATH") + strings.Count(script, "${PYTHONPATH")
		if strings.Count(script, "PYTHONPATH=") > kept {
			escape = display.Text(name) + " replaces PYTHONPATH"
		}
		escape = cmp.Or(escape, isolatedPython(strings.Fields(script)))
	}
	if escape != "" && isInstalled(spec, top) {
		warnings = append(warnings, escape+", so the editable install of "+display.Text(top)+
			" cannot be mapped into the snapshot, and its newest code runs; let Python have the job's PYTHONPATH")
	}
	return warnings
}

func namesDir(script, dir string) bool {
	return slices.ContainsFunc(strings.Split(script+"\n", dir)[1:], func(after string) bool {
		return after != "" && strings.Contains(separators+"/", after[:1])
	})
}

func isolatedPython(words []string) string {
	for i, word := range words[:max(len(words)-1, 0)] {
		option := words[i+1]
		isolates := option[0] == '-' && len(option) <= 4 && strings.ContainsAny(option, "IE")
		if isolates && shell.IsPython(filepath.Base(word)) {
			return "python " + display.Text(option) + " ignores PYTHONPATH"
		}
	}
	return ""
}

// isInstalled looks for an editable install in the environments that the command is likely to use.
func isInstalled(spec *job.Spec, top string) bool {
	home, _ := spec.Env.Lookup("HOME")
	prefixes := []string{top + "/.venv", home + "/.local"}
	for _, name := range []string{program.Name(spec.Args), "python", "python3"} {
		if path, err := program.Find(spec, name); err == nil {
			prefixes = append(prefixes, filepath.Dir(filepath.Dir(path)))
		}
	}
	for _, prefix := range prefixes {
		files, _ := filepath.Glob(prefix + "/lib/python*/site-packages/*.p[ty]*") // a bad pattern has none
		for _, file := range files {
			if data, _ := os.ReadFile(file); bytes.Contains(data, []byte(top)) {
				return true
			}
		}
	}
	return false
}
