"""Works in greenlets, while other frames reuse the stack memory from which they were started."""

import time

from greenlet import getcurrent, greenlet

HUB = getcurrent()


def burn() -> None:
    for _ in range(5000):
        pass


def job() -> None:
    while True:
        burn()
        HUB.switch()


def start(depth: int) -> greenlet:
    if depth > 0:
        # A call through C gives each level native frames.
        return next(map(start, [depth - 1]))
    started = greenlet(job)
    started.switch()
    return started


jobs = [start(depth) for depth in range(3)]
while time.thread_time() < 1:
    for resumed in jobs:
        resumed.switch()
