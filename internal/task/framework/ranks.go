package framework

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/text/display"
)

// oneOfSeveral reports whether somebody else has started the ranks, and this job is just one of them.
func (c *Command) oneOfSeveral() bool {
	counts := []string{"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}
	return slices.ContainsFunc(counts, func(name string) bool {
		count, _ := c.env.Lookup(name)
		return number(count) > 1
	})
}

// handMade reports whether the job is to meet ranks outside it, which all count on one port.
func (c *Command) handMade() bool {
	_, ranked := c.env.Lookup("NODE_RANK")
	address := c.value("MASTER_ADDR")
	return c.oneOfSeveral() || ranked || number(c.value("NODE_RANK")) > 0 || number(c.value("PET_NNODES")) > 1 ||
		address != "" && !loopback(address) ||
		slices.ContainsFunc(c.launchers, func(l *launcher) bool {
			several, _ := l.machines()
			return several
		})
}

func loopback(host string) bool {
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback() || address.IsUnspecified()
}

func (f *fitting) givePort() {
	f.noteOwnPort(f.value("MASTER_PORT"))
	if inherited, set := f.spec.Env.Lookup("MASTER_PORT"); set && f.oneOfSeveral() && !f.userSets("MASTER_PORT") {
		f.set("MASTER_PORT", inherited) // the enclosing job's, on which its other ranks meet
	}
	// Under --nodes, the first node chooses.
	if f.Port == "" || f.spec.Nodes > 0 {
		return
	}
	portless, doubt := 0, false
	for _, l := range f.launchers {
		_, perhaps := l.machines()
		if !perhaps {
			f.portFor(l)
		}
		if l.kind == torchrun && l.setting("master_port") == "" && l.setting("rdzv_endpoint") == "" && !l.has("--standalone") {
			portless, doubt = portless+1, doubt || perhaps
		}
	}
	if f.handMade() {
		return
	}
	// What the command assigns overrules ours anyway, and may be ${MASTER_PORT:-29500}.
	if _, set := f.env.Lookup("MASTER_PORT"); !set {
		f.set("MASTER_PORT", f.Port)
	}
	if f.value("MASTER_PORT") == "" {
		f.Added = append(f.Added, "port "+f.Port)
	}
	// Several at once work only if each finds a port for itself, as torchrun does from 2.12.
	together := f.background && (portless > 1 || portless == 1 && f.repeats)
	if doubt || together || f.userSets("PET_MASTER_PORT") {
		return
	}
	f.set("PET_MASTER_PORT", f.Port)
	if f.Added == nil {
		f.Added = append(f.Added, "port "+f.Port+" for torchrun")
	}
}

// portFor gives a flag to a launcher that heeds no variable.
func (f *fitting) portFor(l *launcher) {
	own, word := "", ""
	switch l.kind {
	case accelerate:
		own, word = l.setting("main_process_port"), "--main_process_port="+f.Port
	case deepspeed:
		own, word = l.setting("master_port"), "--master_port="+f.Port
	case torchrun:
		own = l.setting("master_port")
		endpoint := l.setting("rdzv_endpoint")
		switch {
		case l.has("--standalone"):
			return
		case endpoint != "":
			_, own, _ = strings.Cut(endpoint, ":")
		case l.setting("rdzv_backend") == "c10d": // which would be on 29400
			own, word = "", "--rdzv_endpoint=localhost:"+f.Port
		}
	}
	f.noteOwnPort(own)
	switch {
	case own != "" || word == "":
	case l.fixed == "":
		f.rewrite("added "+word, l.add(word))
	case l.kind == deepspeed && !l.hidden: // accelerate leaves a port that is busy
		f.warn("deepspeed in %s meets on port 29500, as other jobs may; give it --master_port $MASTER_PORT", l.fixed)
	}
}

func (f *fitting) noteOwnPort(word string) {
	if port := number(word); port > 0 && len(f.GPUs) > 0 && !f.handMade() {
		f.OwnPorts = appendNew(f.OwnPorts, port)
	}
}

func (f *fitting) giveRanks() {
	count := len(f.GPUs)
	if f.spec.Nodes > 0 && count > 1 && !f.runs("srun mpirun mpiexec") && !f.userSets("JAX_LOCAL_DEVICE_IDS") {
		// Under Slurm, JAX would take one GPU on each node.
		ids := make([]string, count)
		for i := range ids {
			ids[i] = strconv.Itoa(i)
		}
		f.set("JAX_LOCAL_DEVICE_IDS", strings.Join(ids, ","))
		f.Added = append(f.Added, display.Count(count, "GPU")+" for JAX")
	}
	if count < 2 || f.spec.Nodes > 0 {
		return
	}
	// A torchrun that the command gives only some of the GPUs must not start a rank for each.
	narrowed := slices.ContainsFunc(f.choices, func(c choice) bool { return len(gpuNames(c.list)) != count })
	seen := slices.ContainsFunc(f.launchers, func(l *launcher) bool { return l.kind == torchrun })
	told := slices.ContainsFunc(f.launchers, func(l *launcher) bool { return l.kind == torchrun && l.has("--nproc_per_node") })
	if !narrowed && !f.userSets("PET_NPROC_PER_NODE") {
		f.set("PET_NPROC_PER_NODE", strconv.Itoa(count))
		if !seen {
			f.Added = append(f.Added, fmt.Sprintf("%d ranks if it starts torchrun", count))
		} else if !told {
			f.Added = append(f.Added, fmt.Sprintf("%d ranks for torchrun", count))
		}
	}
	// With this, Lightning takes srun to have started its ranks. srun itself reads it too.
	if _, set := f.env.Lookup("SLURM_NTASKS"); set && !f.spec.Slurm && !f.oneOfSeveral() && !f.runs("srun") {
		f.Unset, f.Added = append(f.Unset, "SLURM_NTASKS"), append(f.Added, "removed SLURM_NTASKS")
	}
}
