package proc

import (
	"os"
	"strings"
	"unsafe"
)

// Title is the memory from which ps reads this process's arguments, for every user.
type Title []byte

// TakeTitle replaces each of os.Args by a copy. The originals lie in the title, so it
// must come before anything keeps one. It gives nil unless they lie as the kernel
// lays them: end to end, with a NUL between.
func TakeTitle() Title {
	args := os.Args[min(len(os.Args), 1):]
	if len(args) == 0 || args[0] == "" { // an empty string need not point anywhere
		return nil
	}
	start, offset := unsafe.StringData(args[0]), 0
	for i, arg := range args {
		if arg != "" && uintptr(unsafe.Pointer(unsafe.StringData(arg))) != uintptr(unsafe.Pointer(start))+uintptr(offset) {
			return nil
		}
		offset += len(arg) + 1
		args[i] = strings.Clone(arg)
	}
	return unsafe.Slice(start, offset-1)
}

// Set shows as much of these arguments as there is room for.
func (t Title) Set(args []string) {
	clear(t)
	copy(t, strings.Join(args, "\x00"))
}
