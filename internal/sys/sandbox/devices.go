package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"strings"
)

// HidesGPUs reports whether the machine has a driver, and this process a /dev of its own without the driver's devices.
func HidesGPUs() bool {
	if !missing("/dev/nvidiactl") || missing("/proc/driver/nvidia") && missing("/sys/module/nvidia") {
		return false
	}
	// The machine's own /dev lacks them too, until the driver's first use makes them.
	mounts, _ := os.ReadFile("/proc/self/mounts") // without it, nothing is known
	private := false
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[1] == "/dev" {
			private = fields[2] != "devtmpfs"
		}
	}
	return private
}

func missing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// hiddenError stands in for an error whose own advice would mislead.
type hiddenError struct {
	words  string
	effect error
}

func (e *hiddenError) Error() string { return e.words }
func (e *hiddenError) Unwrap() error { return e.effect }

// Blame gives the sandbox as the cause of a failure to find GPUs, if it hides them. Otherwise it returns err.
func Blame(err error) error {
	if err == nil || !HidesGPUs() {
		return err
	}
	const cause = "this machine has an NVIDIA driver, but "
	if s := Find(); s != nil && s.Name != container {
		return &hiddenError{cause + s.Name + " hides /dev/nvidia* from this command; " + letOut, err}
	}
	return &hiddenError{cause + "a sandbox or container hides /dev/nvidia* from this command; " +
		"run gpurun outside it, or start it with the GPUs, as with docker run --gpus all", err}
}

// Blamed reports whether err is from Blame, so that waiting for the driver is of no use.
func Blamed(err error) bool {
	var hidden *hiddenError
	return errors.As(err, &hidden)
}
