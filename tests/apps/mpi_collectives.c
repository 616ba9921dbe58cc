/* An allreduce and an all-to-all at sizes on both sides of the rendezvous threshold. Every rank checks every
 * value, and rank 0 prints how many were right. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { most_values = 65536 };

static int64_t value_of(int from, int to, int index) { return (from + 1) * 1000003LL * (index + 1) + to; }

static long check_allreduce(int rank, int ranks, int count, int64_t* out, int64_t* in) {
    for (int i = 0; i < count; ++i) out[i] = value_of(rank, 0, i);
    MPI_Allreduce(out, in, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    long right = 0;
    for (int i = 0; i < count; ++i) {
        int64_t sum = 0;
        for (int from = 0; from < ranks; ++from) sum += value_of(from, 0, i);
        right += in[i] == sum;
    }
    return right;
}

static long check_alltoall(int rank, int ranks, int count, int64_t* out, int64_t* in) {
    for (int i = 0; i < count * ranks; ++i) out[i] = value_of(rank, i / count, i % count);
    MPI_Alltoall(out, count, MPI_INT64_T, in, count, MPI_INT64_T, MPI_COMM_WORLD);
    long right = 0;
    for (int i = 0; i < count * ranks; ++i) right += in[i] == value_of(i / count, rank, i % count);
    return right;
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int64_t* out = calloc((size_t)most_values * ranks, sizeof *out);
    int64_t* in = calloc((size_t)most_values * ranks, sizeof *in);

    long right = 0;
    long expected = 0;
    for (int count = 1; count <= most_values; count *= 16) {
        right += check_allreduce(rank, ranks, count, out, in) + check_alltoall(rank, ranks, count, out, in);
        expected += (long)count * (1 + ranks) * ranks;
    }
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks: %ld of %ld values are right\n", ranks, right, expected);
    MPI_Finalize();
    return right == expected ? 0 : 1;
}
