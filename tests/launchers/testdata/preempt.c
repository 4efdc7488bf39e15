// Preloaded into prted, this holds up the main thread each time it hands work to
// the PMIx server's thread, as a busy machine's scheduler does now and then. It
// creates the file EVIDENCE to show that it did.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static long long milliseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

void event_active(void *event, int result, short calls) {
	void (*next)(void *, int, short) = dlsym(RTLD_NEXT, "event_active");
	next(event, result, calls);

	Dl_info caller;
	if (strcmp(program_invocation_short_name, "prted") != 0 || gettid() != getpid() ||
	    !dladdr(__builtin_return_address(0), &caller) || !strstr(caller.dli_fname, "libpmix"))
		return;
	// It spins, because a thread that was preempted is not asleep.
	for (long long end = milliseconds() + 50; milliseconds() < end;) {}
	close(creat(EVIDENCE, 0644));
}
