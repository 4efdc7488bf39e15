/* Times one MPI collective on float32 as `clusterenv bench --json` times the
 * engine's, so that the two can be divided.
 *
 * usage: mpibench OP BYTES...
 *   OP     allreduce | allgather | reducescatter | broadcast | alltoall | barrier
 *          | alltoallv (uneven parts) | pingpong (a round trip between ranks 2k and 2k+1)
 *   BYTES  size of the larger buffer, as nccl-tests counts it
 *
 * Out of place, on ordinary heap memory, result checked first. Each of ROUNDS
 * rounds times a back-to-back loop and takes the slowest rank; the median round
 * is printed as one JSON line per size.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 7 };
enum op { ALLREDUCE, ALLGATHER, REDUCESCATTER, BROADCAST, ALLTOALL, BARRIER, ALLTOALLV, PINGPONG, OPS };
static const char *const names[OPS] = {"allreduce", "allgather", "reducescatter", "broadcast",
                                       "alltoall",  "barrier",   "alltoallv",     "pingpong"};
static const double round_seconds = 0.04;
static int rank, size, *counts, *starts;

static float input(int r, long i) { return (float)((i * 7 + r * 13) % 251); }

/* The elements that ranks a and b send each other in an alltoallv of n. */
static int part_length(long n, int a, int b) { return n * (1 + (a + b) % size) / (size * (size + 1) / 2); }

/* Where the part for rank b begins in the buffers of rank a. */
static int part_start(long n, int a, int b) { return b ? part_start(n, a, b - 1) + part_length(n, a, b - 1) : 0; }

static void pingpong(float *in, float *out, int n) {
  int partner = rank ^ 1;
  if (rank < partner) MPI_Send(in, n, MPI_FLOAT, partner, 0, MPI_COMM_WORLD);
  MPI_Recv(out, n, MPI_FLOAT, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank > partner) MPI_Send(in, n, MPI_FLOAT, partner, 0, MPI_COMM_WORLD);
}

static void run(enum op op, float *in, float *out, int n) {
  MPI_Comm w = MPI_COMM_WORLD;
  int part = n / size;
  switch (op) {
  case ALLREDUCE: MPI_Allreduce(in, out, n, MPI_FLOAT, MPI_SUM, w); break;
  case ALLGATHER: MPI_Allgather(in, part, MPI_FLOAT, out, part, MPI_FLOAT, w); break;
  case REDUCESCATTER: MPI_Reduce_scatter_block(in, out, part, MPI_FLOAT, MPI_SUM, w); break;
  case BROADCAST: MPI_Bcast(rank ? out : in, n, MPI_FLOAT, 0, w); break;
  case ALLTOALL: MPI_Alltoall(in, part, MPI_FLOAT, out, part, MPI_FLOAT, w); break;
  case ALLTOALLV: MPI_Alltoallv(in, counts, starts, MPI_FLOAT, out, counts, starts, MPI_FLOAT, w); break;
  case PINGPONG: pingpong(in, out, n); break;
  default: MPI_Barrier(w);
  }
}

static float total(long i) {
  float sum = 0;
  for (int r = 0; r < size; r++) sum += input(r, i);
  return sum;
}

static int correct_parts(const float *out, int n) {
  for (int r = 0; r < size; r++)
    for (long i = 0, theirs = part_start(n, r, rank); i < counts[r]; i++)
      if (out[starts[r] + i] != input(r, theirs + i)) return 0;
  return 1;
}

static int correct(enum op op, const float *out, int n) {
  if (op == ALLTOALLV) return correct_parts(out, n);
  int part = n / size;
  long count = op == REDUCESCATTER ? part : op == ALLGATHER || op == ALLTOALL ? part * size : n;
  if (op == BARRIER || (op == BROADCAST && rank == 0)) return 1;
  for (long i = 0; i < count; i++) {
    float want = op == ALLREDUCE       ? total(i)
                 : op == REDUCESCATTER ? total((long)rank * part + i)
                 : op == BROADCAST     ? input(0, i)
                 : op == PINGPONG      ? input(rank ^ 1, i)
                 : op == ALLGATHER     ? input(i / part, i % part)
                                       : input(i / part, (long)rank * part + i % part);
    if (out[i] != want) return 0;
  }
  return 1;
}

/* Seconds per call on the slowest rank. */
static double timed(enum op op, float *in, float *out, int n, long calls) {
  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  for (long i = 0; i < calls; i++) run(op, in, out, n);
  double each = (MPI_Wtime() - start) / calls;
  MPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return each;
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static void fail(const char *why) {
  fprintf(stderr, "mpibench: %s\n", why);
  MPI_Abort(MPI_COMM_WORLD, 2);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  enum op op = 0;
  while (argc > 2 && op < OPS && strcmp(argv[1], names[op])) op++;
  if (argc < 3 || op == OPS) fail("usage: mpibench OP BYTES...");
  if (op == PINGPONG && size % 2) fail("pingpong needs an even number of ranks");
  counts = calloc(size, sizeof *counts), starts = calloc(size, sizeof *starts);
  if (!counts || !starts) fail("out of memory");

  for (int a = 2; a < argc; a++) {
    long bytes = atol(argv[a]);
    int n = bytes / sizeof(float);
    float *in = malloc(bytes + 1), *out = calloc(bytes + 1, 1);
    if (!in || !out) fail("out of memory");
    for (long i = 0; i < n; i++) in[i] = input(rank, i);
    for (int r = 0; r < size; r++) counts[r] = part_length(n, rank, r), starts[r] = part_start(n, rank, r);
    run(op, in, out, n);
    if (!correct(op, out, n)) fail("wrong result");

    long calls = 2;
    while (timed(op, in, out, n, calls) * calls < round_seconds) calls *= 2;
    double rounds[ROUNDS];
    for (int r = 0; r < ROUNDS; r++) rounds[r] = timed(op, in, out, n, calls);
    qsort(rounds, ROUNDS, sizeof *rounds, ascending);
    if (rank == 0)
      printf("{\"op\":\"%s\",\"ranks\":%d,\"bytes\":%ld,\"time_us\":%.3f}\n", names[op], size, bytes,
             rounds[ROUNDS / 2] * 1e6);
    free(in);
    free(out);
  }
  MPI_Finalize();
  return 0;
}
