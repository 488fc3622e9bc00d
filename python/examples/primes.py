"""Counts the primes below a limit. PEs take ranges from an actor as they become free, and fill a shared histogram.

lamrun -n 4 python primes.py [LIMIT]
"""

import argparse
import math

import numpy as np
import numpy.typing as npt

import lamellar


class Ranges:
    def __init__(self, limit: int, step: int) -> None:
        self._ranges = (range(start, min(start + step, limit)) for start in range(2, limit, step))

    def take(self) -> range | None:
        return next(self._ranges, None)


def primes_in(numbers: range) -> npt.NDArray[np.intp]:
    is_prime = np.ones(len(numbers), bool)
    for factor in range(2, math.isqrt(numbers.stop) + 1):
        first = max(factor * factor, numbers.start + -numbers.start % factor)
        is_prime[first - numbers.start :: factor] = False
    return np.flatnonzero(is_prime) + numbers.start


parser = argparse.ArgumentParser(description="Counts the primes below a limit, by their last digit.")
parser.add_argument("limit", type=int, nargs="?", default=100_000_000)
limit = parser.parse_args().limit

with lamellar.init() as world:
    by_last_digit = world.array(10, "int64")
    ranges = world.broadcast_object(world.actor(0, Ranges, limit, step=1 << 20) if world.my_pe == 0 else None)
    while numbers := ranges.take():
        by_last_digit.add(primes_in(numbers) % 10)
    world.barrier()
    if world.my_pe == 0:
        print(f"{by_last_digit.reduce()} primes below {limit}; by last digit: {by_last_digit[:].tolist()}")
