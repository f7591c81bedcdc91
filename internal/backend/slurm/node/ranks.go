package node

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/atomicfile"
)

// This file is what the nodes of --nodes have to do with each other. The first
// whose task fails or is stopped decides how the attempt ends.

const meetTimeout = 5 * time.Minute

var errAbandoned = errors.New("the job has ended on another node")

func (a *attempt) attemptPath(name string) string {
	return a.files.path(name) + "." + strconv.Itoa(a.number)
}

// comeFirst reports whether no other node has ended the attempt, and from then on none can.
func (a *attempt) comeFirst() bool {
	_ = os.Symlink(strconv.Itoa(a.rank), a.attemptPath(firstName)) // whose it is shows next
	return !a.overtaken()
}

func (a *attempt) overtaken() bool {
	if a.rank == noRank {
		return false
	}
	first, err := os.Readlink(a.attemptPath(firstName))
	return err == nil && first != strconv.Itoa(a.rank)
}

// abandoned reports whether another node has failed. One with no gpurun sends no
// signal, and a signal misses a node that is yet to start.
func (a *attempt) abandoned() bool {
	if a.rank == noRank {
		return false
	}
	result := ParseResult(a.files.Read(ResultName))
	failed := result != nil && result.Cause == Exited && result.Attempt == a.number
	return failed || a.files.Read(RefusedName) != ""
}

// stopOthers follows a failure. They would wait for this node in vain.
func (a *attempt) stopOthers(code int) {
	if a.Spec.Nodes > 1 {
		a.console.Say(fmt.Sprintf("job %s failed on %s with exit code %d; stopping its other nodes", a.key, name(), code))
		a.signalNodes(syscall.SIGTERM)
	}
}

// meet gives the variables by which the ranks find each other, at the port that the first node holds.
func (a *attempt) meet(ownPort string) (settings []string, err error) {
	if unix.Access(a.Dir, unix.W_OK) != nil {
		return nil, fmt.Errorf("cannot write %s on %s; --nodes needs a home, or an XDG_STATE_HOME, that the nodes share",
			a.Dir, name())
	}
	if a.rank == 0 {
		if err := a.host(ownPort); err != nil {
			return nil, err
		}
	}
	host, port, err := a.awaitHost()
	rank := strconv.Itoa(a.rank)
	return []string{
		"MASTER_ADDR=" + host, "MASTER_PORT=" + port, "NODE_RANK=" + rank,
		"PET_MASTER_ADDR=" + host, "PET_MASTER_PORT=" + port, "PET_NODE_RANK=" + rank,
		"PET_NNODES=" + strconv.Itoa(a.Spec.Nodes), "PET_NPROC_PER_NODE=" + strconv.Itoa(max(a.Spec.Num, 1)),
	}, err
}

func (a *attempt) host(port string) error {
	if port == "" {
		return fmt.Errorf("%s has no free port for the ranks to meet on; exclude it with --slurm-arg=--exclude=%[1]s", name())
	}
	if err := atomicfile.Write(a.attemptPath(masterName), fmt.Appendln(nil, address(), port), 0o600, false); err != nil {
		return fmt.Errorf("%w; make room there", err)
	}
	return nil
}

func (a *attempt) awaitHost() (host, port string, err error) {
	for limit := time.Now().Add(meetTimeout); time.Now().Before(limit); time.Sleep(100 * time.Millisecond) {
		a.files.refresh()
		if a.overtaken() || a.abandoned() {
			return "", "", errAbandoned
		}
		text, _ := os.ReadFile(a.attemptPath(masterName)) // it may be yet to come
		if words := strings.Fields(string(text)); len(words) == 2 {
			return words[0], words[1], nil
		}
	}
	return "", "", fmt.Errorf("%s has not heard from the job's first node; check that they share %s", name(), a.Dir)
}
