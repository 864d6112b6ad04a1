"""Rank 0 reads two cells of its window, while rank 1 puts to the second."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
cells = array("d", bytes(128))
one = array("d", [1])
window = MPI.Win.Create(cells, 8, comm=world)
window.Fence()
if world.rank == 1:
    window.Put(one, 0, 5)
else:
    total = 0 + cells[4]
    total = 0 + cells[5]
window.Fence()
window.Free()
