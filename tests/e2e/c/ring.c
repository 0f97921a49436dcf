/*
 * Passes a sum round the ranks, and has the first print it with each rank's node.
 * With an argument, each rank then uses over a second of CPU, adds its pid to that file and stays.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* Hydra gives every rank the variables of mpirun, so the rank's own would not tell. */
static int node_of_launcher(void) {
    char path[64], *variable = NULL;
    size_t capacity;
    int node = -1;
    sprintf(path, "/proc/%d/environ", getppid());
    FILE *variables = fopen(path, "r");
    while (getdelim(&variable, &capacity, 0, variables) > 0) sscanf(variable, "PBS_NODENUM=%d", &node);
    return node;
}

int main(int argc, char **argv) {
    int rank, size, sum = 0, node = node_of_launcher();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    if (rank > 0) MPI_Recv(&sum, 1, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    sum += rank + 1;
    MPI_Send(&sum, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD);
    if (rank == 0) MPI_Recv(&sum, 1, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    int nodes[size];
    MPI_Gather(&node, 1, MPI_INT, nodes, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("sum %d on nodes", sum);
        for (int other = 0; other < size; other++) printf(" %d", nodes[other]);
        printf("\n");
    }

    if (argc > 1) {
        while (clock() < CLOCKS_PER_SEC * 1.1) continue;
        FILE *pids = fopen(argv[1], "a");
        fprintf(pids, "%d\n", getpid());
        fclose(pids);
        for (;;) pause();
    }
    return MPI_Finalize();
}
