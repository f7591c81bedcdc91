package sbatch

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gpurun/internal/job"
	"gpurun/internal/text/display"
)

// Flag is one of gpurun's, by its long name.
type Flag struct{ Name, Value string }

// Call is what the user has asked of gpurun. As with sbatch, it overrules the script's lines.
type Call struct {
	Spec  *job.Spec
	Flags []Flag
	Words []string        // the command, or the string of -c
	Takes func(Flag) bool // whether gpurun would accept the flag, here and now
}

// Advice is what a call lacks.
type Advice struct {
	Flags    []Flag
	Settings []string // VAR=VALUE, for the script
	Unmet    []string // the options that have no equivalent, as they may be shown
	Matters  bool     // with none of this, the job is not the one that the script asks for
}

type translation struct {
	Call
	Advice
	script *Script
	left   []option // those not yet dealt with
	index  string   // what stands for the array's index in the command
	nodes  int64
	tasks  int64 // on each node
}

// Translate gives the flags that mean the same as the script's lines.
func (s *Script) Translate(call Call) Advice {
	t := &translation{Call: call, script: s, left: slices.Clone(s.options)}
	t.translateShape()
	t.translateHost(t.translateGPUs())
	t.translateTime()
	t.translateArray()
	t.translateNames()
	t.translateDependency()
	t.translateRest()
	t.provide("SLURM_SUBMIT_DIR", t.Spec.Dir)
	return t.Advice
}

// take removes an option from those that are left.
func (t *translation) take(name string) (o option, found bool) {
	i := slices.IndexFunc(t.left, func(o option) bool { return o.name == name })
	if i < 0 {
		return option{}, false
	}
	o = t.left[i]
	t.left = slices.Delete(t.left, i, i+1)
	return o, true
}

// takeCount is take for a number above 0. It is 0 if there is none.
func (t *translation) takeCount(name string) int64 {
	o, found := t.take(name)
	n, ok := number(o.value)
	if found && (!ok || n == 0) {
		t.miss(o, "")
		return 0
	}
	return n
}

func (t *translation) gave(names ...string) bool {
	return slices.ContainsFunc(t.Call.Flags, func(f Flag) bool { return slices.Contains(names, f.Name) })
}

// add asks for a flag in place of an option, unless the user has given that flag.
func (t *translation) add(o option, name, value string) {
	switch f := (Flag{name, value}); {
	case t.gave(name) && name != "each" && name != "slurm-arg":
	case t.Takes(f):
		t.Advice.Flags, t.Matters = append(t.Advice.Flags, f), true
	default:
		t.miss(o, "")
	}
}

// miss names an option without which the job is another.
func (t *translation) miss(o option, remark string) {
	t.mention(o, remark)
	t.Matters = true
}

// mention names an option that is no reason to warn by itself.
func (t *translation) mention(o option, remark string) {
	text := display.Cut(display.Text(o.String()), 60)
	if remark != "" {
		text += " (" + remark + ")"
	}
	t.Unmet = append(t.Unmet, text)
}

// setting gives the value that the command sets for a variable.
func (t *translation) setting(name string) (value string, found bool) {
	for _, word := range t.script.settings {
		if value, found := strings.CutPrefix(word, name+"="); found {
			return strings.Trim(value, `'";`), true
		}
	}
	return "", false
}

// provide sets one of Slurm's variables, if the script reads it and nobody else sets it.
func (t *translation) provide(name, value string) {
	_, inCommand := t.setting(name)
	_, inherited := t.Spec.Env.Lookup(name)
	if !t.Spec.Slurm && !inCommand && !inherited && strings.Contains(t.script.body, name) {
		t.Settings, t.Matters = append(t.Settings, name+"="+value), true
	}
}

func (t *translation) translateShape() {
	t.nodes = 1
	if o, found := t.take("nodes"); found {
		least, _, _ := strings.Cut(o.value, "-")
		n, ok := number(least)
		t.nodes = max(n, 1)
		switch {
		case t.gave("nodes") || ok && n == 1:
		case !ok:
			t.miss(o, "")
		case !t.Spec.Slurm:
			t.miss(o, "this is one machine; gpurun --nodes hands a job to Slurm")
		case strings.Contains(t.script.body, "srun "):
			t.miss(o, "gpurun --nodes runs a copy on each node, so the script must not call srun")
		default:
			t.add(o, "nodes", fmt.Sprint(n))
		}
	}
	total := t.takeCount("ntasks")
	t.tasks = max(cmp.Or(t.takeCount("ntasks-per-node"), t.perNode(total)), 1)
	if t.tasks > 1 {
		t.mention(option{"ntasks-per-node", fmt.Sprint(t.tasks)}, "the script must start its tasks itself, as with torchrun")
	}
}

func (t *translation) perNode(total int64) int64 { return (total + t.nodes - 1) / t.nodes }

// translateGPUs gives the number on each node.
func (t *translation) translateGPUs() int64 {
	var asked option
	var list string
	for _, name := range []string{"gpus", "gpus-per-task", "gres", "gpus-per-node"} {
		o, found := t.take(name)
		value := o.value
		if found && name == "gres" {
			gpus, others := splitGres(o.value)
			value = strings.Join(gpus, ",")
			if others != nil {
				t.left = append(t.left, option{"gres", strings.Join(others, ",")})
			}
		}
		if value != "" {
			asked, list = o, value
		}
	}
	if list == "" {
		return 1
	}
	count, model, ok := countGPUs(list)
	switch asked.name {
	case "gpus":
		count = t.perNode(count)
	case "gpus-per-task":
		count *= t.tasks
	}
	switch {
	case t.gave("num", "force") || t.slurmHasGPUs():
	case !ok:
		t.miss(asked, "")
	case count != 1:
		t.add(asked, "num", fmt.Sprint(count))
	}
	switch {
	case model == "" || t.Spec.Num == 0 || t.gave("model") || t.slurmHasGPUs():
	case t.Spec.Slurm:
		t.add(asked, "model", model)
	default:
		t.mention(option{value: "the GPU type " + model}, "--model chooses a card here by its name")
	}
	return max(count, 1)
}

// passes reports whether the user hands Slurm an option of this name already.
func (t *translation) passes(name string) bool {
	return slices.ContainsFunc(readOptions(t.Spec.SlurmArgs), func(o option) bool { return o.name == name })
}

func (t *translation) slurmHasGPUs() bool {
	return slices.ContainsFunc(readOptions(t.Spec.SlurmArgs), func(o option) bool {
		gpus, _ := splitGres(o.value)
		return strings.HasPrefix(o.name, "gpus") || o.name == "gres" && gpus != nil
	})
}

func (t *translation) translateHost(gpus int64) {
	perTask, perGPU := t.takeCount("cpus-per-task"), t.takeCount("cpus-per-gpu")
	cpus := cmp.Or(perTask*t.tasks, perGPU*gpus)
	if cpus > 0 && !t.passes("cpus-per-task") {
		t.addHost(option{value: fmt.Sprint(cpus, " CPUs")}, "cpus", fmt.Sprint(cpus))
	}
	if perTask > 0 {
		t.provide("SLURM_CPUS_PER_TASK", fmt.Sprint(perTask))
	}
	times := map[string]int64{"mem": 1, "mem-per-cpu": cmp.Or(cpus, t.tasks), "mem-per-gpu": gpus}
	for _, name := range []string{"mem", "mem-per-cpu", "mem-per-gpu"} {
		o, found := t.take(name)
		mib, ok := mebibytes(o.value)
		switch {
		case !found || t.gave("ram") || t.passes(name):
		case ok:
			t.addHost(o, "ram", size(mib*times[name]))
		default:
			t.left = append(t.left, o)
		}
	}
}

func (t *translation) addHost(o option, name, value string) {
	if t.gave(name) || t.Takes(Flag{name, value}) {
		t.add(o, name, value)
	} else {
		t.miss(o, "more than this machine has; ask for less with --"+name)
	}
}

func (t *translation) translateTime() {
	o, found := t.take("time")
	limit, ok := timeLimit(o.value)
	switch {
	case !found || t.gave("time") || t.passes("time"):
	case !ok:
		t.miss(o, "")
	case limit != "":
		t.add(o, "time", limit)
	}
}

func (t *translation) translateArray() {
	const variable = "SLURM_ARRAY_TASK_ID"
	o, found := t.take("array")
	if !found {
		return
	}
	var chosen bool
	t.index, chosen = t.setting(variable)
	if !chosen && !t.Spec.Slurm {
		t.index, chosen = t.Spec.Env.Lookup(variable)
	}
	a, ok := readArray(o.value)
	name := t.freeName()
	switch {
	case chosen && !t.gave("each"): // one task, on purpose
		return
	case chosen:
	case ok && t.Takes(Flag{"each", name + "=" + a.values}):
		t.index = "{" + name + "}"
		t.add(o, "each", name+"="+a.values)
		t.Settings = append(t.Settings, variable+"="+t.index)
		t.provide("SLURM_ARRAY_TASK_COUNT", fmt.Sprint(a.count))
	default:
		t.miss(o, "")
		return
	}
	if a.parallel > 0 {
		t.add(o, "max-parallel", fmt.Sprint(a.parallel))
	}
}

// freeName is a name for --each that means nothing else in the call.
func (t *translation) freeName() string {
	used := strings.Join(t.Words, " ") + fmt.Sprint(t.Call.Flags)
	name := "task"
	for strings.Contains(used, "{"+name+"}") || slices.ContainsFunc(t.Call.Flags, func(f Flag) bool {
		return f.Name == "each" && strings.HasPrefix(f.Value, name+"=")
	}) {
		name += "_id"
	}
	return name
}

func (t *translation) translateNames() {
	name, named := t.take("job-name")
	if named {
		t.add(name, "name", name.value)
	}
	jobName := cmp.Or(name.value, filepath.Base(t.script.Name))
	t.provide("SLURM_JOB_NAME", jobName)
	output, found := t.take("output")
	if errors, apart := t.take("error"); apart && errors.value != output.value {
		t.mention(errors, "both streams go to one log")
	}
	if !found || t.gave("log") {
		return
	}
	file, ok := fileName(output.value, map[byte]string{
		'%': "%", 'j': "{id}", 'J': "{id}", 'A': "{id}", 'a': t.index, 'x': jobName, 'u': display.User(os.Geteuid()),
	})
	if ok && t.Takes(Flag{"log", file}) {
		t.add(output, "log", file)
	} else {
		t.miss(output, "name a file that you can write with --log")
	}
}

func (t *translation) translateDependency() {
	o, found := t.take("dependency")
	if !found || t.gave("after", "after-any") {
		return
	}
	var flags []Flag
	for item := range strings.SplitSeq(o.value, ",") {
		kind, ids, _ := strings.Cut(item, ":")
		f := Flag{map[string]string{"afterok": "after", "afterany": "after-any"}[kind], strings.ReplaceAll(ids, ":", ",")}
		if f.Name == "" || strings.Trim(ids, "0123456789:") != "" || !t.Takes(f) {
			t.miss(o, "--after and --after-any take the ids of gpurun's jobs")
			return
		}
		flags = append(flags, f)
	}
	t.Advice.Flags, t.Matters = append(t.Advice.Flags, flags...), true
}

// translateRest deals with the options that only Slurm knows.
func (t *translation) translateRest() {
	for _, o := range t.left {
		f := Flag{"slurm-arg", o.String()}
		switch {
		case t.passes(o.name):
		case t.Spec.Slurm && o.name != "" && o.name != "export" && t.Takes(f):
			t.add(o, f.Name, f.Value)
		case o.name == "begin":
			t.miss(o, "--at starts a job later")
		case slices.Contains([]string{"", "chdir", "hold", "input"}, o.name):
			t.miss(o, "")
		default:
			t.mention(o, "")
		}
	}
}
