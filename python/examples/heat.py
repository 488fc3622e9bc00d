"""Heat flows along a rod that is cut into one piece for each PE: halo exchange and all-reduce, as with MPI.

lamrun -n 4 python heat.py
"""

import numpy as np

import lamellar

CELLS, TOLERANCE = 48, 1e-6

with lamellar.init() as world:
    me = world.my_pe
    if world.num_pes > CELLS:
        raise SystemExit(f"a rod of {CELLS} cells is too short for {world.num_pes} PEs")
    # The first and last cells are copies of the neighbours' edges, or the rod's ends, which are held at 100 and 0.
    rod = np.zeros(len(np.array_split(range(CELLS), world.num_pes)[me]) + 2)
    rod[0] = 100 if me == 0 else 0
    sides = [(me - 1, rod[1:2], rod[:1]), (me + 1, rod[-2:-1], rod[-1:])]
    sides = [side for side in sides if 0 <= side[0] < world.num_pes]

    steps, change = 0, np.array([np.inf])
    while change[0] > TOLERANCE:
        for neighbour, edge, _ in sides:
            world.send(edge, neighbour)
        for neighbour, _, halo in sides:
            world.recv(halo, neighbour)
        smoothed = (rod[:-2] + rod[2:]) / 2
        change[0] = np.abs(smoothed - rod[1:-1]).max()
        rod[1:-1] = smoothed
        world.all_reduce(change, op="max")
        steps += 1

    mean = world.all_reduce_object(rod[1:-1].sum()) / CELLS
    if me == 0:
        print(f"steady after {steps} steps, at a mean of {mean:.2f} degrees")
