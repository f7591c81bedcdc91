//go:build cgo

package main

/*
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static void *pass_gate(void *unused) {
	pthread_mutex_lock(&gate);
	pthread_mutex_unlock(&gate);
	return unused;
}

// Go's runtime aborts before main if it cannot start its threads, and with cgo it
// does not say why. Only a process under a low limit pays for this trial.
__attribute__((constructor)) static void check_thread_limit(void) {
	enum { needed = 8, low = 4096 };
	struct rlimit limit;
	pthread_t threads[needed];
	if (getrlimit(RLIMIT_NPROC, &limit) != 0 || limit.rlim_cur > low)
		return;
	pthread_mutex_lock(&gate);
	for (int i = 0; i < needed; i++) {
		if (pthread_create(&threads[i], NULL, pass_gate, NULL) != 0) {
			fputs("gpurun: you have as many processes and threads as you may; end some, or raise ulimit -u\n", stderr);
			_exit(125);
		}
	}
	pthread_mutex_unlock(&gate);
	for (int i = 0; i < needed; i++)
		pthread_join(threads[i], NULL);
}
*/
import "C"
