package probe

import (
	"errors"
	"runtime"
)

// Rank is the least that a process of an Open MPI job can do with the others.
func Rank() error {
	runtime.LockOSThread()
	lib, err := openLibrary("libmpi.so.40", "Open MPI")
	if err != nil {
		return err
	}
	initialise, barrier, finalise := lib.function("MPI_Init"), lib.function("MPI_Barrier"), lib.function("MPI_Finalize")
	world := lib.function("ompi_mpi_comm_world").entry
	if lib.err != nil {
		return lib.err
	}
	// Open MPI ends the process at the first failure.
	return errors.Join(initialise.status(0, 0), barrier.status(world), finalise.status())
}
