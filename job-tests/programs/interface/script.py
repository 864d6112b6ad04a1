"""Objects, buffers, collectives, windows and errors through mpi4py."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, ranks = world.Get_rank(), world.Get_size()
following, previous = (rank + 1) % ranks, (rank - 1) % ranks
assert MPI.Get_library_version().startswith("Keel")

letter = world.sendrecv({"from": rank, "text": "x" * 100_000}, following, source=previous)
assert letter == {"from": previous, "text": "x" * 100_000}
assert world.allgather(rank) == list(range(ranks))

values = array("d", [rank, 1.0])
world.Iallreduce(MPI.IN_PLACE, values).Wait()
assert list(values) == [sum(range(ranks)), ranks]

exposed, mine = array("i", [-1]), array("i", [rank])
window = MPI.Win.Create(exposed, comm=world)
window.Fence()
window.Put(mine, following)
window.Fence()
window.Free()
assert exposed[0] == previous

try:
    world.send(None, ranks)
except MPI.Exception as error:
    assert error.Get_error_class() == MPI.ERR_RANK
else:
    raise AssertionError("a send to a rank that is not there must fail")

if rank == 0:
    print("ok")
