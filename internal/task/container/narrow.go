package container

import (
	"cmp"
	"encoding/csv"
	"slices"
	"strings"

	"gpurun/internal/text/display"
)

const cdiPrefix, visiblePrefix = "nvidia.com/gpu=", "NVIDIA_VISIBLE_DEVICES="

// ComposeWarning is for a command that starts containers from a Compose file.
const ComposeWarning = "Compose's containers may reach other jobs' GPUs, and are not stopped with the job; " +
	`in its file, write device_ids: ["${CUDA_VISIBLE_DEVICES}"]`

// A narrowing is the options that name a job's GPUs to one engine.
type narrowing struct {
	devices []string // indices or UUIDs
	podman  bool
}

// Narrow rewrites the options that ask for all GPUs, or for some number of them,
// to name just the devices, which are indices or UUIDs. The notice says what
// changed, or warns of what was left as it is. args is never modified.
func Narrow(args, devices []string, dockerIsPodman bool) (narrowed []string, notice string) {
	c := read(args)
	if c.verb == "compose" && (slices.Contains(c.rest, "up") || slices.Contains(c.rest, "run")) {
		return args, "warning: " + ComposeWarning
	}
	if !c.creates() {
		return args, ""
	}
	n := narrowing{devices, c.engine == "podman" || c.engine == "docker" && dockerIsPodman}
	var changed []string
	var stray option
	runtime, chosen, told := false, false, false
	for i, o := range c.options {
		name, value := o.split()
		runtime = runtime || name == "--runtime" && value == "nvidia"
		told = told || strings.HasPrefix(value, "CUDA_VISIBLE_DEVICES")
		asked, right := n.read(name, value)
		chosen = chosen || asked != nil
		switch {
		case slices.Equal(asked, []string{"all"}):
			instead := cmp.Or(display.Command(right), "nothing, because this job has no GPU")
			changed, c.options[i] = append(changed, display.Command(o)+" to "+instead), right
		case slices.ContainsFunc(asked, n.isOthers):
			stray = o
		}
	}
	if runtime && !chosen { // CUDA's images ask for all
		c.options = append(c.options, n.visible())
		changed = append(changed, "--runtime nvidia with "+display.Command(n.visible()))
	}
	const reaches = " may reach other jobs' GPUs"
	switch {
	case c.has("--privileged") && !told:
		notice = "warning: with --privileged the container sees every GPU; keep it to this job's with -e CUDA_VISIBLE_DEVICES"
	case stray != nil:
		notice = "warning: " + c.engine + "'s " + display.Command(stray) + reaches + n.advice()
	case changed != nil:
		notice = "narrowed " + c.engine + "'s " + strings.Join(changed, ", and ")
	case c.inDoubt() && !chosen && slices.ContainsFunc(c.rest, asksForGPUs):
		notice = "warning: gpurun does not know " + display.Quote(c.rest[0]) + ", so the container" + reaches + n.advice()
	}
	return c.args(), notice
}

func asksForGPUs(word string) bool {
	return strings.HasPrefix(word, "--gpus") || strings.HasSuffix(word, "nvidia") || strings.Contains(word, cdiPrefix)
}

// read gives the GPUs that an option asks for, with "all" for any that there are, and what is to stand in its place.
func (n narrowing) read(name, value string) (asked []string, right option) {
	switch {
	case name == "--gpus" && value != "" && (value != "0" || n.podman):
		asked, others := n.readRequest(value)
		return asked, n.request(others)
	case name == "--device" && strings.HasPrefix(value, cdiPrefix):
		return []string{value[len(cdiPrefix):]}, n.each("--device", cdiPrefix)
	case (name == "-e" || name == "--env") && strings.HasPrefix(value, visiblePrefix):
		return strings.Split(value[len(visiblePrefix):], ","), n.visible()
	}
	return nil, nil
}

// readRequest reads the value of --gpus, which is a line of CSV. The other fields say how the GPUs are to be used.
func (n narrowing) readRequest(value string) (asked, others []string) {
	fields, err := csv.NewReader(strings.NewReader(value)).Read()
	if err != nil {
		return []string{value}, nil
	}
	for _, field := range fields {
		switch key, list, keyed := strings.Cut(field, "="); {
		case key == "device":
			asked = append(asked, strings.Split(list, ",")...)
		case !keyed && n.podman && slices.Contains(n.devices, field): // to Podman a number is a GPU, and no count
			asked = append(asked, field)
		case keyed && key != "count":
			others = append(others, field)
		}
	}
	if asked == nil {
		asked = []string{"all"}
	}
	return asked, others
}

func (n narrowing) isOthers(device string) bool {
	return device != "void" && device != "none" && !slices.Contains(n.devices, device)
}

func (n narrowing) request(others []string) option {
	switch {
	case len(n.devices) == 0:
		return nil
	case n.podman:
		// Before version 5 it ignores --gpus, and NVIDIA's hook goes by the variable. A --device would need CDI.
		return append(n.each("--gpus", ""), n.visible()...)
	}
	value := `"device=` + strings.Join(n.devices, ",") + `"`
	for _, field := range others {
		if strings.ContainsAny(field, `,"`) {
			field = `"` + strings.ReplaceAll(field, `"`, `""`) + `"`
		}
		value += "," + field
	}
	return option{"--gpus", value}
}

func (n narrowing) each(name, prefix string) (words option) {
	for _, device := range n.devices {
		words = append(words, name, prefix+device)
	}
	return words
}

func (n narrowing) visible() option {
	return option{"-e", visiblePrefix + cmp.Or(strings.Join(n.devices, ","), "void")}
}

func (n narrowing) advice() string {
	if len(n.devices) == 0 {
		return "; this job has no GPU"
	}
	return "; give the container only this job's, with " + display.Command(n.request(nil))
}

// A List is where a command names GPUs for a container: in args[Arg][From:To].
type List struct {
	Prefix        string // what stands before it, for a person
	Arg, From, To int
}

// Lists finds the options that may name certain GPUs.
func Lists(args []string) (lists []List) {
	c := read(args)
	at := len(c.head)
	prefixes := map[string]string{"--gpus": "device=", "--device": cdiPrefix, "-e": visiblePrefix, "--env": visiblePrefix}
	for _, o := range c.options {
		name, value := o.split()
		at += len(o)
		prefix := prefixes[name]
		if list, named := strings.CutPrefix(strings.Trim(value, `"`), prefix); named && prefix != "" {
			to := len(strings.TrimRight(args[at-1], `"`))
			lists = append(lists, List{name + " " + prefix, at - 1, to - len(list), to})
		}
	}
	return lists
}
