package framework

import (
	"cmp"
	"slices"
	"strings"

	"gpurun/internal/sys/shell"
)

// The programs that start ranks or serve a model.
const (
	torchrun   = "torchrun"
	accelerate = "accelerate"
	deepspeed  = "deepspeed"
	vllm       = "vLLM"
	sglang     = "SGLang"
)

// A launcher is a call of one of them.
type launcher struct {
	scope
	kind    string
	last    shell.Text // the word after which its options begin
	options []option
	hidden  bool // a variable stands where more options may be

	saved     map[string]string // accelerate's settings
	savedFile string
	unread    bool // it may have settings that could not be found
}

// An option is one of the launcher's own, not of the program that it starts.
type option struct {
	name       string // with _ for each - within it
	value      shell.Text
	start, end int
}

// findLauncher notes the words if they are a call of a launcher. The name is that of a program or a module.
func (c *Command) findLauncher(s scope, name string, words []shell.Text) bool {
	l := &launcher{scope: s}
	verb, flags := "", "-h --help -m --module --no_python "
	if len(words) > 1 {
		verb = words[1].Value
	}
	switch {
	case shell.Listed("torchrun torch.distributed.run torch.distributed.launch", name):
		l.kind, flags = torchrun, flags+"--standalone --run_path --virtual_local_rank --use_env"
	case shell.Listed("accelerate accelerate.commands.accelerate_cli", name) && verb == "launch":
		l.kind, flags, words = accelerate, flags+accelerateFlags, words[1:]
	case shell.Listed("accelerate-launch accelerate.commands.launch", name):
		l.kind, flags = accelerate, flags+accelerateFlags
	case shell.Listed("deepspeed deepspeed.launcher.runner", name):
		l.kind, flags = deepspeed, flags+deepspeedFlags
	case name == "vllm" && verb == "serve", strings.HasPrefix(name, "vllm.entrypoints."):
		l.kind = vllm
	case name == "sglang" && verb == "serve", name == "sglang.launch_server":
		l.kind = sglang
	default:
		return false
	}
	l.last = words[0]
	l.readOptions(words[1:], flags)
	if l.kind == accelerate {
		l.readSaved()
	}
	c.launchers = append(c.launchers, l)
	return true
}

// These take no value.
const (
	accelerateFlags = "-q --quiet --cpu --multi_gpu --tpu --ipex --use_xpu --enable_cpu_affinity --dynamo_use_fullgraph " +
		"--dynamo_use_dynamic --dynamo_use_regional_compilation --use_deepspeed --use_fsdp --use_parallelism_config " +
		"--use_megatron_lm --same_network --tpu_cluster --no_tpu_cluster --tpu_use_sudo --downcast_bf16 " +
		"--fp8_use_autocast_during_eval --debug"
	deepspeedFlags = "-q --quiet --no_local_rank --no_ssh --no_ssh_check --force_multi --save_pid --elastic_training " +
		"--bind_cores_to_rank"
)

// readOptions stops at the program that is to be started. A server starts none.
func (l *launcher) readOptions(words []shell.Text, flags string) {
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		if !word.IsOption() || word.Value == "--" {
			if l.kind == vllm || l.kind == sglang {
				continue
			}
			l.hidden = computed(word.Value)
			return
		}
		name, value, attached := strings.Cut(word.Value, "=")
		o := option{name: name[:min(2, len(name))] + strings.ReplaceAll(name[min(2, len(name)):], "-", "_")}
		o.start, o.end = word.Start, word.End
		if attached {
			o.value = word.Tail(len(value))
		} else if !shell.Listed(flags, o.name) && len(words) > 0 && !strings.HasPrefix(words[0].Value, "--") {
			o.value, o.end, words = words[0], words[0].End, words[1:]
		}
		l.options = append(l.options, o)
	}
}

// find gives the last of the options with one of these names. Like argparse, it takes
// the start of a long name for the whole, as in --num_gpu.
func (l *launcher) find(names ...string) (found option, given bool) {
	for _, o := range slices.Backward(l.options) {
		for _, name := range names {
			if o.name == name || len(o.name) >= len("--inc") && strings.HasPrefix(name, o.name) {
				return o, true
			}
		}
	}
	return option{}, false
}

func (l *launcher) has(names ...string) bool {
	_, given := l.find(names...)
	return given
}

// setting is an option's value, or else what the launcher takes in its place.
func (l *launcher) setting(name string) string {
	if o, given := l.find("--" + name); given {
		return o.value.Value
	}
	if l.kind == torchrun {
		value, _ := l.env.Lookup("PET_" + strings.ToUpper(name))
		return value
	}
	return l.saved[name]
}

// add puts an option before the others, so that any which a variable hides overrules it.
func (l *launcher) add(word string) shell.Edit {
	return shell.Edit{Start: l.last.End, End: l.last.End, With: l.space + word}
}

func (l *launcher) remove(o option) shell.Edit {
	if l.space == argumentEnd {
		o.start--
	}
	return shell.Edit{Start: o.start, End: o.end}
}

// readSaved reads what accelerate config has written. The settings that matter
// here stand at the top level, and on one line each, in its YAML and its JSON alike.
func (l *launcher) readSaved() {
	o, named := l.find("--config_file")
	l.savedFile = o.value.Value
	if !named {
		if l.has("--cpu") {
			return
		}
		cache, _ := l.env.Lookup("XDG_CACHE_HOME")
		home, _ := l.env.Lookup("HF_HOME")
		l.savedFile = cmp.Or(home, cmp.Or(cache, "~/.cache")+"/huggingface") + "/accelerate/default_config.yaml"
	}
	path := l.locate(l.savedFile)
	text, found := readFile(path)
	l.unread = path == "" || named && !found || l.hidden && strings.Contains(l.source, "config_file") && !named
	l.saved = map[string]string{}
	if strings.HasSuffix(path, ".json") {
		text = strings.NewReplacer(`, "`, "\n", `,"`, "\n", "{", "\n", "}", "\n").Replace(text)
	}
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		name, value, _ := strings.Cut(line, ":")
		value = strings.Trim(value, " \t\r\n,'\"")
		if value != "null" {
			l.saved[strings.Trim(name, " \t'\"")] = value
		}
	}
}

// machines tells whether the call is part of a run over several machines, and whether that is only possible.
func (l *launcher) machines() (several, perhaps bool) {
	count := ""
	switch l.kind {
	case torchrun:
		count = l.setting("nnodes")
		count = count[strings.LastIndexByte(count, ':')+1:] // of MIN:MAX
	case accelerate:
		count = l.setting("num_machines")
	case deepspeed:
		count = l.setting("num_nodes")
		several = l.has("--hostfile", "-H")
	}
	inVariable := l.hidden && slices.ContainsFunc([]string{"nnode", "num_machines", "num_nodes", "hostfile"},
		func(word string) bool { return strings.Contains(l.source, word) })
	several = several || number(count) > 1
	return several, several || inVariable || l.unread && count == "" || count != "" && number(count) == 0
}
