"""Runs code from numba, which calls libm."""

import math
from importlib import import_module

from rounds import run


def waves(rounds: int) -> float:
    total = 0.0
    for number in range(rounds):
        total += math.sin(number) / (number + 1)
    return total


def outer() -> None:
    compiled(1_000_000)


compiled = import_module("numba").njit(waves)
compiled(1)
run(outer)
