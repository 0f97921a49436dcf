/*
 * Passes blocks round the ranks and mixes them into a checksum, which the first rank prints as it
 * goes. Halfway, for as long as the file that its argument names is missing, it passes blocks that
 * are only checked, so that it can be caught at work.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { WORDS = 1 << 15, ROUNDS = 20 };

static uint64_t out[WORDS], in[WORDS];
static int rank, size;

static void pass(uint64_t seed) {
    for (int word = 0; word < WORDS; word++) out[word] = seed * 6364136223846793005u + word;
    MPI_Sendrecv(out, WORDS, MPI_UINT64_T, (rank + 1) % size, 0, in, WORDS, MPI_UINT64_T,
                 (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void mark_time(const char *gate) {
    for (int is_open = 0, turn = 0; !is_open; turn++) {
        pass(turn);
        for (int word = 0; word < WORDS; word++)
            if (in[word] != out[word]) MPI_Abort(MPI_COMM_WORLD, 9);
        is_open = access(gate, F_OK) == 0;
        MPI_Bcast(&is_open, 1, MPI_INT, 0, MPI_COMM_WORLD);
        usleep(5000);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    uint64_t own = rank + 1, sum;
    for (int round = 1; round <= ROUNDS; round++) {
        pass(own);
        for (int word = 0; word < WORDS; word++) own = (own ^ in[word]) * 1099511628211u;
        MPI_Reduce(&own, &sum, 1, MPI_UINT64_T, MPI_BXOR, 0, MPI_COMM_WORLD);
        if (rank == 0) printf("round %d of %d ranks: %016llx\n", round, size, (unsigned long long)sum);
        fflush(stdout);
        if (round == ROUNDS / 2) mark_time(argv[1]);
    }
    return MPI_Finalize();
}
