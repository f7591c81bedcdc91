//go:build cgo

package gpu

/*
#include <malloc.h>

// go-nvml makes this a cgo program, in which glibc maps a 64 MiB arena for each
// new thread. No thread of a keeper needs one, and every job would pay for it.
__attribute__((constructor)) static void share_one_arena(void) {
#ifdef M_ARENA_MAX
	mallopt(M_ARENA_MAX, 1);
#endif
}
*/
import "C"
