// Package container keeps a container to the GPUs that its job was given.
//
// Docker and Podman pass on none of their caller's environment, so `--gpus all`
// would reach every GPU, and `--gpus 1` the machine's first. The command is read
// the way they read it, and reading stops at the image or at anything in doubt.
package container

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

const cdiPrefix, visiblePrefix = "nvidia.com/gpu=", "NVIDIA_VISIBLE_DEVICES="

// Narrow rewrites the options that ask for all GPUs, or for some number of them,
// to name just the devices, which are indices or UUIDs. The notice says what
// changed, or warns of what was left as it is. args is never modified.
func Narrow(args []string, devices []string) (narrowed []string, notice string) {
	engine, at := runOptionsStart(args)
	list := strings.Join(devices, ",")
	gpus := []string{"--gpus", `"device=` + list + `"`} // Docker reads it as CSV
	visible := []string{"-e", visiblePrefix + cmp.Or(list, "void")}
	var cdi []string
	for _, device := range devices {
		cdi = append(cdi, "--device", cdiPrefix+device)
	}
	if engine == "podman" || list == "" {
		gpus = cdi // before version 5, Podman ignores --gpus
	}
	advice := "; this job has no GPU"
	if list != "" {
		advice = "; give the container only this job's, with " + display.Command(gpus)
	}

	narrowed = slices.Clone(args[:at])
	var changed, stray []string
	runtime, chosen := false, false
	for n := runOptions().width(args[at:]); engine != "" && n > 0; n = runOptions().width(args[at:]) {
		option := args[at : at+n]
		at += n
		name, value, _ := strings.Cut(strings.Join(option, "="), "=")
		var right []string
		switch {
		case name == "--gpus" && value != "" && value != "0":
			right, value = gpus, strings.Trim(value, `"`)
			if strings.Trim(strings.TrimPrefix(value, "count="), "-0123456789") == "" || value == "count=all" {
				value = "all"
			}
			value = strings.TrimPrefix(value, "device=")
		case name == "--device" && strings.HasPrefix(value, cdiPrefix):
			right, value = cdi, value[len(cdiPrefix):]
		case (name == "-e" || name == "--env") && strings.HasPrefix(value, visiblePrefix):
			right, value = visible, value[len(visiblePrefix):]
		default:
			runtime = runtime || name == "--runtime" && value == "nvidia"
			narrowed = append(narrowed, option...)
			continue
		}
		chosen = true
		if value == "all" {
			changed, option = append(changed, display.Command(option)+" to "+cmp.Or(display.Command(right), "nothing, because this job has no GPU")), right
		} else if slices.ContainsFunc(strings.Split(value, ","), func(d string) bool { return d != "void" && d != "none" && !slices.Contains(devices, d) }) {
			stray = option
		}
		narrowed = append(narrowed, option...)
	}
	if runtime && !chosen { // CUDA's images ask for all
		narrowed, changed = append(narrowed, visible...), append(changed, "--runtime nvidia with "+display.Command(visible))
	}
	narrowed = append(narrowed, args[at:]...)
	switch unread := engine == "" || at < len(args) && args[at] != "--" && strings.HasPrefix(args[at], "-"); {
	case stray != nil:
		return narrowed, "warning: " + engine + "'s " + display.Command(stray) + " may reach other jobs' GPUs" + advice
	case changed != nil:
		return narrowed, "narrowed " + engine + "'s " + strings.Join(changed, ", and ")
	case unread && !chosen && Mentioned(args) && asksForGPUs(strings.Join(args, " ")):
		return args, "warning: this command seems to start a container that may reach other jobs' GPUs" + advice
	}
	return args, ""
}

// A List is where a command names GPUs for a container: in args[Arg][From:To].
type List struct {
	Prefix        string // what stands before it, for a person
	Arg, From, To int
}

// Lists finds the options that may name certain GPUs.
func Lists(args []string) (lists []List) {
	engine, at := runOptionsStart(args)
	for n := runOptions().width(args[at:]); engine != "" && n > 0; n = runOptions().width(args[at:]) {
		name, value, _ := strings.Cut(strings.Join(args[at:at+n], "="), "=")
		at += n
		prefix := map[string]string{"--gpus": "device=", "--device": cdiPrefix, "-e": visiblePrefix, "--env": visiblePrefix}[name]
		if list, named := strings.CutPrefix(strings.Trim(value, `"`), prefix); named && prefix != "" {
			to := len(strings.TrimRight(args[at-1], `"`))
			lists = append(lists, List{name + " " + prefix, at - 1, to - len(list), to})
		}
	}
	return lists
}

// asksForGPUs judges a command that could not be read, such as a shell's string.
func asksForGPUs(command string) bool {
	asks, _ := regexp.MatchString(`(?s)\b(run|create)\b.*(--gpus|--runtime[= ]nvidia|nvidia\.com/gpu=)`, command)
	return asks && !strings.Contains(command, "CUDA_VISIBLE_DEVICES") && !strings.Contains(command, "GPURUN_UUIDS")
}

// Mentioned reports whether a command names Docker or Podman, also inside a string.
func Mentioned(args []string) bool {
	return slices.ContainsFunc(strings.Fields(strings.Join(args, " ")), isEngine)
}

func isEngine(word string) bool { return path.Base(word) == "docker" || path.Base(word) == "podman" }

// Contains reports whether a process is in a container other than our own.
func Contains(pid int) bool {
	status, _ := proc.File(pid, "status")
	_, pids, _ := strings.Cut(string(status), "\nNSpid:")
	pids, _, _ = strings.Cut(pids, "\n")
	return len(strings.Fields(pids)) > 1 // one for each pid namespace, from ours inwards
}

// runOptionsStart finds the word after `[WRAPPER...] ENGINE ... [container] run|create`.
// With no such words, the engine is "".
func runOptionsStart(args []string) (engine string, at int) {
	word := func() string {
		if at < len(args) {
			return args[at]
		}
		return ""
	}
	skip := func(known options) {
		for n := known.width(args[at:]); n > 0; n = known.width(args[at:]) {
			at += n
		}
	}
	for !isEngine(word()) {
		name := path.Base(word())
		known, wraps := wrapperOptions(name)
		if !wraps {
			return "", 0
		}
		at++
		for skip(known); word() == "--" || isAssignment(word()); skip(known) {
			at++
		}
		if name == "timeout" && at < len(args) {
			at++ // its duration
		}
	}
	engine = path.Base(word())
	at++
	skip(globalOptions())
	if word() == "container" {
		at++
	}
	if word() != "run" && word() != "create" {
		return "", 0
	}
	return engine, at + 1
}

func isAssignment(word string) bool {
	name, _, found := strings.Cut(word, "=")
	return found && name != "" && !strings.Contains(name, "/")
}
