"""An MPI program that counts with Lamellar in one step, and goes on with MPI.

mpiexec -n 4 python inside_mpi.py
"""

import numpy as np
from mpi4py import MPI

import lamellar

comm = MPI.COMM_WORLD
numbers = np.arange(1000) if comm.rank == 0 else None
mine = comm.scatter(None if numbers is None else np.array_split(numbers, comm.size))

with lamellar.init(comm=comm) as world:
    by_last_digit = world.array(10, "int64")
    by_last_digit.add(mine**2 % 10)
    # Both can be used side by side. Updates are served while this waits.
    total = comm.allreduce(len(mine))
    world.barrier()
    counts = by_last_digit[:].tolist()

comm.Barrier()
if comm.rank == 0:
    print(f"{total} squares by last digit: {counts}")
