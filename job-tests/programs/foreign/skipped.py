"""Rank 1 skips a reduction, while a thread of each rank waits for work that never comes."""

import queue
import sys
import threading

from mpi4py import MPI

world = MPI.COMM_WORLD


def größe(value):
    return world.allreduce(value)


def steps():
    for step in range(3):
        world.Sendrecv_replace(bytearray(4), 1 - world.rank, 1, 1 - world.rank, 1)
        if (world.rank, step) != (1, 1):
            yield größe(step)


if "idle" in sys.argv:
    threading.Thread(target=queue.Queue().get, daemon=True).start()
if "timer" in sys.argv:
    threading.Timer(3600, print).start()
print(sum(steps()))
