package mps

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/gpu"
	"gpurun/internal/text/display"
)

const programName = "nvidia-cuda-mps-control"

// Available says why Start cannot work here, if it cannot.
func Available() error {
	_, err := findProgram()
	return err
}

// searchPath is also the daemon's PATH, on which it looks for its server. Debian
// keeps that in /usr/sbin, which is not on an ordinary user's.
func searchPath() string { return os.Getenv("PATH") + ":/usr/sbin" }

func findProgram() (string, error) {
	const advice = "; install the NVIDIA driver's compute utilities, or leave out --mps"
	path, err := exec.LookPath(programName)
	if err != nil {
		return "", errors.New(programName + " is not on PATH" + advice)
	}
	for _, dir := range filepath.SplitList(searchPath()) {
		if _, err := exec.LookPath(filepath.Join(dir, gpu.MPSServer)); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", errors.New(gpu.MPSServer + " is neither on PATH nor in /usr/sbin" + advice)
}

// jobFreeEnv is our environment, less what ties a process to one job. The
// daemon outlives its first job, and must not be taken for part of it.
func jobFreeEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return slices.ContainsFunc(
			[]string{
				"GPURUN_JOB_", "GPURUN_NUM=", "GPURUN_UUIDS=", "GPURUN_STOP_FILE=", "GPURUN_RESUME=", "CUDA_MPS_",
				"CUDA_VISIBLE_DEVICES=",
			},
			func(prefix string) bool { return strings.HasPrefix(setting, prefix) })
	})
}

// control sends the daemon one command. The program stays in our process group.
func (h home) control(program, command string, deadline time.Time) (string, error) {
	cmd := exec.Command(program)
	cmd.Env, cmd.Stdin = append(jobFreeEnv(), h.env()...), strings.NewReader(command+"\n")
	out, err := gpu.Run(cmd, time.Until(deadline))
	if err != nil {
		return "", fmt.Errorf("%s, told to %s: %.200s (%w)", programName, command, display.OneLine(out), err)
	}
	return display.OneLine(out), nil
}

type client struct{ server, pid int }

// clients lists as many as the daemon tells of in time.
func (h home) clients(program string, deadline time.Time) []client {
	var all []client
	servers, _ := h.control(program, "get_server_list", deadline)
	for _, server := range parsePIDs(servers) {
		pids, _ := h.control(program, fmt.Sprint("get_client_list ", server), deadline)
		for _, pid := range parsePIDs(pids) {
			all = append(all, client{server, pid})
		}
	}
	return all
}

// parsePIDs takes a reply with any other word in it for a complaint, whose
// numbers mean something else.
func parsePIDs(reply string) []int {
	var pids []int
	for word := range strings.FieldsSeq(reply) {
		pid, err := strconv.Atoi(word)
		if err != nil || pid <= 0 {
			return nil
		}
		pids = append(pids, pid)
	}
	return pids
}
