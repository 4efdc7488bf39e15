// A plain MPI program: each rank prints the sum of all ranks, and how long MPI_Init took.
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static long long nanoseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(void) {
	int rank, size, sum;
	long long start = nanoseconds();
	MPI_Init(NULL, NULL);
	long long elapsed = nanoseconds() - start;
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	printf("size=%d sum=%d ns=%lld\n", size, sum, elapsed);
	fflush(stdout);
	// MPICH on UCX can hang in MPI_Finalize if two ranks have never talked, or a peer is still in another call.
	enum { BLOCK = 512 }; // long enough to go straight to its rank
	char out[size * BLOCK], in[size * BLOCK];
	memset(out, 0, sizeof out);
	MPI_Alltoall(out, BLOCK, MPI_BYTE, in, BLOCK, MPI_BYTE, MPI_COMM_WORLD);
	MPI_Barrier(MPI_COMM_WORLD);
	usleep(600000);
	return MPI_Finalize();
}
