package code

import (
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Nothing says who wrote a file, so its name must tell code from what jobs make.

// Kind is what a file's extension makes of it.
type Kind int

// The kinds.
const (
	Unknown Kind = iota
	Program
	Configuration
	Data
)

const (
	outputDirs = "out output outputs results logs log runs multirun checkpoints ckpt ckpts " +
		"wandb mlruns lightning_logs tb_logs"
	installedDirs = "__pycache__ site-packages node_modules"
	outputWords   = "out output outputs result results metric metrics score scores log logs " +
		"predictions preds checkpoint ckpt"
)

var kinds = sync.OnceValue(func() map[string]Kind {
	kinds := map[string]Kind{}
	for kind, extensions := range map[Kind]string{
		Program: "py pyx pxd pyi sh bash zsh sbatch slurm c cc cpp cxx h hpp cu cuh f f90 rs go jl r lua m " +
			"java scala js ts pl rb mk cmake smk nf",
		Configuration: "yaml yml json jsonnet toml ini cfg conf gin xml",
		Data: "csv tsv jsonl log out err pid tmp pt pth ckpt safetensors bin onnx npy npz pkl pickle h5 hdf5 " +
			"parquet arrow tfrecord db sqlite png jpg jpeg gif svg pdf mp4 wav mp3 flac zip gz tar tgz pyc swp",
	} {
		for extension := range strings.FieldsSeq(extensions) {
			kinds["."+extension] = kind
		}
	}
	return kinds
})

// KindOf goes by the file's name alone.
func KindOf(file string) Kind { return kinds()[strings.ToLower(path.Ext(file))] }

func listed(list, word string) bool {
	for entry := range strings.SplitSeq(list, " ") {
		if entry == word {
			return true
		}
	}
	return false
}

func inDir(file string, pick func(name string) bool) bool {
	dir, _ := path.Split(file)
	for name := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
		if pick(name) {
			return true
		}
	}
	return false
}

func isOutputDir(name string) bool { return listed(outputDirs, name) }

func isOutputWord(word string) bool { return listed(outputWords, word) }

func isConfigurationDir(name string) bool { return strings.HasPrefix(name, "conf") || name == "cfg" }

func holdsNoCode(name string) bool {
	return isOutputDir(name) || listed(installedDirs, name) || strings.HasPrefix(name, ".")
}

// MayHoldCode judges a directory under root that git does not track.
func MayHoldCode(root, dir string) bool {
	has := func(name string) bool { return unix.Access(root+"/"+dir+"/"+name, unix.F_OK) == nil }
	return !holdsNoCode(path.Base(dir)) && !has("pyvenv.cfg") && !has("conda-meta")
}

// NamedLikeOutput picks such files as results.json and logs/a.txt, but never a program or a file in conf/.
func (f File) NamedLikeOutput() bool {
	kind, extension := KindOf(f.Path), path.Ext(f.Path)
	if kind == Program || inDir(f.Path, isConfigurationDir) && !inDir(f.Path, isOutputDir) {
		return false
	}
	stem := strings.ToLower(strings.TrimSuffix(path.Base(f.Path), extension))
	if kind == Configuration && extension != ".json" { // which programs seldom write
		return !f.Tracked && (inDir(f.Path, isOutputDir) || stem == "hparams")
	}
	words := strings.FieldsFunc(stem, func(r rune) bool { return r < 'a' || r > 'z' })
	if f.Tracked { // so that score_prompt.txt and log_config.json are code
		words = words[max(len(words)-1, 0):]
	}
	return inDir(f.Path, isOutputDir) || slices.ContainsFunc(words, isOutputWord)
}

// isCode reports whether a change to the file is a change to the code. amongTracked
// says that git tracks something in its directory.
func isCode(f File, amongTracked bool) bool {
	kind := KindOf(f.Path)
	switch {
	case kind == Data || f.NamedLikeOutput():
		return false
	case f.Tracked:
		return kind != Unknown || !strings.HasPrefix(path.Base(f.Path), "README")
	case !amongTracked && inDir(f.Path, holdsNoCode):
		return false
	case kind == Configuration:
		return inDir(f.Path, isConfigurationDir) || amongTracked && path.Ext(f.Path) != ".json"
	}
	return kind == Program
}
