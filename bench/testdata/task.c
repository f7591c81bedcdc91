// The task of the hand-off rows. It reports the nanoseconds between the previous
// task's last instruction and its own first, then waits to be told to end.
//
// Usage: task DIR. DIR holds the FIFOs "started" and "gate", and the file "ended".
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return (int64_t)t.tv_sec * 1000000000 + t.tv_nsec;
}

int main(int argc, char **argv) {
	int64_t began = now();
	if (argc < 2 || chdir(argv[1]) != 0)
		return 2;

	// A mapping, so that noting the end takes no system call and wakes nobody.
	volatile int64_t *ended =
		mmap(NULL, sizeof *ended, PROT_READ | PROT_WRITE, MAP_SHARED, open("ended", O_RDWR), 0);
	if (ended == MAP_FAILED)
		return 3;
	int64_t gap = began - *ended;
	*ended = 0; // takes the page fault now

	char go;
	int gate = open("gate", O_RDONLY);
	if (write(open("started", O_WRONLY), &gap, sizeof gap) != sizeof gap || read(gate, &go, 1) != 1)
		return 4;
	*ended = now();
	_exit(0);
}
