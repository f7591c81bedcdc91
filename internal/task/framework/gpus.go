package framework

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gpurun/internal/sys/shell"
	"gpurun/internal/text/display"
)

// A naming is a list of GPUs that is written out in the command.
type naming struct {
	prefix string // what stands before the list
	names  []shell.Text
}

func (n naming) String() string { return n.prefix + strings.Join(shell.Values(n.names), ",") }

// gpuNames gives a list's entries, if each is an index or a UUID.
func gpuNames(list shell.Text) (names []shell.Text) {
	for _, entry := range list.Split(",") {
		name := strings.TrimSpace(entry.Value)
		isUUID := strings.HasPrefix(name, "GPU-") || strings.HasPrefix(name, "MIG-")
		if computed(name) || !isUUID && strings.Trim(name, "0123456789") != "" {
			return nil
		}
		if name != "" {
			at := strings.Index(entry.Value, name)
			names = append(names, entry.Slice(at, at+len(name)))
		}
	}
	return names
}

// derived reports whether shell source works from the job's own list of GPUs.
func derived(source string) bool {
	return strings.Contains(source, "$"+devicesVariable) || strings.Contains(source, "${"+devicesVariable) ||
		strings.Contains(source, "GPURUN_UUIDS")
}

func (f *fitting) owns(name string) bool {
	return slices.ContainsFunc(f.GPUs, func(g GPU) bool {
		return name == g.Device || len(name) > len("GPU-") && strings.HasPrefix(g.UUID, name)
	})
}

func (f *fitting) ownsAll(names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !f.owns(name) })
}

func (f *fitting) keepToGPUs() error {
	if f.spec.MPS { // its daemon has only the job's GPUs, and numbers them from 0
		return nil
	}
	if err := f.rename(f.namings()); err != nil {
		return err
	}
	for _, c := range f.clearings {
		if c.fixed == "" {
			setting := devicesVariable + "=" + strings.Join(f.devices, ",")
			with := setting + c.space + "CUDA_DEVICE_ORDER=PCI_BUS_ID" + c.space
			f.rewrite("added "+setting+" to env", shell.Edit{Start: c.program.Start, End: c.program.Start, With: with})
		}
	}
	for _, l := range f.launchers {
		var err error
		switch l.kind {
		case accelerate:
			err = f.fitAccelerate(l)
		case deepspeed:
			err = f.fitDeepSpeed(l)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// namings lists all that can be renamed. A script's own choice is judged when it is seen on a GPU.
func (f *fitting) namings() (list []naming) {
	for _, c := range f.choices {
		switch names := gpuNames(c.list); {
		case c.fixed != "" || c.exported && f.runs(renumberers):
		case names != nil && len(f.GPUs) == 0: // it may borrow that GPU, or queue jobs for it
			f.warn("%s=%s may name another job's GPU, and this job has none; to use one, leave out -n 0", devicesVariable,
				c.list.Value)
		case names != nil:
			list = append(list, naming{devicesVariable + "=", names})
		case computed(c.list.Value) && !derived(c.source):
			f.warn("%s=%s counts the machine's GPUs, and may name another job's; pick from $%[1]s", devicesVariable,
				c.list.Value)
		}
	}
	for _, l := range f.launchers {
		if n := l.naming(); n.names != nil && l.fixed == "" {
			list = append(list, n)
		}
	}
	return append(list, f.mounted...)
}

// naming is the GPUs that a launcher's flag lists, if it does.
func (l *launcher) naming() naming {
	if o, given := l.find("--gpu_ids"); given && l.kind == accelerate {
		return naming{"--gpu_ids ", gpuNames(o.value)}
	}
	o, _ := l.find("--include", "-i")
	list, local := strings.CutPrefix(o.value.Value, "localhost:")
	if several, _ := l.machines(); local && !several && l.kind == deepspeed {
		return naming{"--include localhost:", gpuNames(o.value.Tail(len(list)))}
	}
	return naming{}
}

// rename puts the job's GPUs in place of those that the command names, one for one, so
// that what was to run apart still does. Small numbers count within the job.
func (f *fitting) rename(namings []naming) error {
	var names, written []string
	for _, n := range namings {
		names, written = append(names, shell.Values(n.names)...), appendNew(written, n.String())
	}
	if f.ownsAll(names) {
		return nil
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	names = slices.Compact(names)
	if len(names) > len(f.devices) {
		return f.tooFew(strings.Join(written, " and "), len(names), "leave that out")
	}
	last := names[len(names)-1]
	small := last == "0" || number(last) > 0 && number(last) < len(f.devices)
	f.renamed = map[string]string{}
	for i, name := range names {
		if small {
			i = number(name)
		}
		f.renamed[name] = f.devices[i]
	}
	for _, n := range namings {
		var edits []shell.Edit
		for _, name := range n.names {
			edits = append(edits, name.Replace(f.renamed[name.Value]))
		}
		if now := n.prefix + strings.Join(f.translate(n.names), ","); now != n.String() {
			f.rewrite(fmt.Sprintf("changed %s to %s", n, now), edits...)
		}
	}
	return nil
}

func (f *fitting) translate(names []shell.Text) (devices []string) {
	for _, name := range names {
		devices = append(devices, cmp.Or(f.renamed[name.Value], name.Value))
	}
	return devices
}

func (f *fitting) tooFew(what string, wanted int, otherwise string) error {
	return fmt.Errorf("the command needs %s, by %s, and the job asks for %d; use gpurun -n %d, or %s",
		display.Count(wanted, "GPU"), display.Text(what), len(f.devices), wanted, otherwise)
}

// visibleTo is the job's GPUs, or those of them that the command gives this launcher.
func (f *fitting) visibleTo(l *launcher) []string {
	if devices := f.translate(l.visible); len(devices) > 0 && f.ownsAll(devices) {
		return devices
	}
	return f.devices
}

// cannotMend deals with a choice of GPUs that cannot be rewritten. One that is sure
// to be reached, and to name a GPU that is not the job's, is refused.
func (f *fitting) cannotMend(l *launcher, what string, stray bool, remedy string) error {
	if l.fixed != "" {
		what += " in " + l.fixed
	}
	several, _ := l.machines()
	switch sure := stray && !l.perhaps && !several; {
	case sure && !f.pending:
		return errors.New(display.Text(what + " names GPUs that are not the job's; " + remedy))
	case sure && !f.spec.Slurm:
		f.Risk = display.Text(what + " chooses the GPUs, so the job will be refused if it is given others; " + remedy)
	default:
		f.warn("%s overrules %s, and may reach other jobs' GPUs; %s", what, devicesVariable, remedy)
	}
	return nil
}

// fitAccelerate deals with gpu_ids, which replaces CUDA_VISIBLE_DEVICES unless it is "all".
func (f *fitting) fitAccelerate(l *launcher) error {
	const remedy = "give it --gpu_ids all"
	ids, visible := cmp.Or(l.setting("gpu_ids"), "all"), f.visibleTo(l)
	names := shell.Values(gpuNames(shell.Whole(ids)))
	switch flagged := l.has("--gpu_ids"); {
	case ids == "all" && (flagged || !l.unread || l.fixed != ""), len(names) > 0 && f.ownsAll(names):
	case flagged && (computed(ids) && derived(l.source) || len(names) > 0 && l.fixed == ""): // renamed already
	case flagged:
		return f.cannotMend(l, "accelerate's --gpu_ids "+ids, len(names) > 0, remedy)
	case l.fixed != "":
		return f.cannotMend(l, "accelerate's saved gpu_ids ("+ids+", from "+l.savedFile+")", len(names) > 0 &&
			!l.hidden, remedy)
	default:
		several, _ := l.machines()
		if wanted := min(len(names), number(l.setting("num_processes"))); wanted > max(len(f.devices), 1) && !several {
			return f.tooFew("gpu_ids in "+l.savedFile, wanted, "give accelerate a smaller --num_processes")
		}
		word := "--gpu_ids=all"
		if len(names) > 0 && len(names) < len(visible) {
			word = "--gpu_ids=" + strings.Join(visible[:len(names)], ",")
		}
		f.rewrite("added "+word, l.add(word))
	}
	return nil
}

// fitDeepSpeed deals with the flags at which its launcher drops CUDA_VISIBLE_DEVICES, and
// counts from the machine's first GPU. Without them it takes each GPU in the variable.
func (f *fitting) fitDeepSpeed(l *launcher) error {
	o, given := l.find("--num_gpus", "--num_accelerators", "--include", "-i", "--exclude", "-e")
	if !given || o.value.Value == "-1" || derived(o.value.Value) {
		return nil
	}
	written, visible := o.name+" "+o.value.Value, f.visibleTo(l)
	wanted, listed := number(o.value.Value), shell.Values(l.naming().names)
	several, _ := l.machines()
	switch {
	case len(listed) > 0 && (l.fixed == "" || f.ownsAll(listed)), wanted > 0 && f.ownsFirst(wanted):
		return nil
	case several || l.fixed != "" || computed(o.value.Value) && !strings.HasPrefix(o.name, "--num"):
		stray := len(listed) > 0 || wanted > 0
		if !stray && derived(l.source) {
			return nil
		}
		return f.cannotMend(l, "deepspeed's "+written, stray, "leave it out, and deepspeed takes the job's GPUs")
	case wanted > len(f.devices):
		return f.tooFew("deepspeed's "+written, wanted, "leave that out")
	}
	var edits []shell.Edit
	if nodes, given := l.find("--num_nodes"); given { // which it refuses beside the variable or --include
		edits, written = append(edits, l.remove(nodes)), written+" and --num_nodes"
	}
	if wanted == 0 || wanted >= len(visible) {
		f.rewrite("left out "+written, append(edits, l.remove(o))...)
		return nil
	}
	word := "--include=localhost:" + strings.Join(visible[:wanted], ",")
	f.rewrite("changed "+written+" to "+word, append(edits, shell.Edit{Start: o.start, End: o.end, With: word})...)
	return nil
}

// ownsFirst reports whether the machine's first n GPUs are the job's.
func (f *fitting) ownsFirst(n int) bool {
	for i := range n {
		if !f.owns(fmt.Sprint(i)) {
			return false
		}
	}
	return true
}
