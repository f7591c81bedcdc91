//go:build !cgo

package gpu

import "os/exec"

type driver = smiDriver

// Installed reports whether there is any driver to ask. It starts nothing.
func Installed() bool {
	_, err := exec.LookPath(smiProgram())
	return err == nil
}
