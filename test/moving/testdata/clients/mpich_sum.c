// Sums 1 MiB over MPICH's ranks, and checks each sum.
// Libraries: -lmpich -I=/usr/include/x86_64-linux-gnu/mpich
#include "common.h"

#include <mpi.h>

int main(int argc, char **argv)
{
	static long mine[MIB / sizeof(long)], sums[MIB / sizeof(long)];
	const int count = MIB / sizeof(long);
	int rank, size;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int i = 0; i < count; i++)
		mine[i] = i + rank;
	MPI_Allreduce(mine, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		CHECK(sums[i] == (long)i * size + size * (size - 1) / 2);
	if (rank == 0)
		printf("summed over %d ranks\n", size);
	return MPI_Finalize();
}
