"""Keeps 150 MiB in one function and 50 in another, and 100 pass through a third."""

import os
import time

KIB = 1024


def large():
    return [b"x" * (1024 * KIB) for _ in range(150)]


def small():
    return [b"x" * (16 * KIB) for _ in range(3200)]


def churn():
    for size in [16 * KIB] * 6400:
        b"x" * size


time.sleep(1)
kept = large(), small(), churn()
os._exit(0)
