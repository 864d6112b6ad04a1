"""Prints all that real time or entropy could sway, some of it taken before MPI is loaded."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

began = time.time()
early = random.random()

from mpi4py import MPI  # noqa: E402

order: list[int] = []
go = False


def work(number: int) -> float:
    time.sleep(random.random())
    order.append(number)
    matrix = np.random.default_rng().random((64, 64))
    return float((matrix @ matrix).sum())


def release() -> None:
    global go
    time.sleep(600)
    go = True


with ThreadPoolExecutor(3) as pool:
    total = MPI.COMM_WORLD.allreduce(sum(pool.map(work, range(6))))
releaser = threading.Thread(target=release)
releaser.start()
releaser.join()
print(MPI.COMM_WORLD.rank, early, order, total.hex(), hash("keel"), go, began, time.time() - began)
