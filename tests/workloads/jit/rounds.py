"""Runs a function in two rounds, each under its own process name, whenever the FIFO `go` is opened."""

import os
import signal
import time
from collections.abc import Callable


def run(work: Callable[[], object]) -> None:
    name_file = os.open("/proc/self/comm", os.O_WRONLY)
    for name, seconds in (b"warm", 0.2), (b"hot", 0.7):
        os.write(1, b"before " + name + b"\n")
        os.close(os.open("go", os.O_RDONLY))
        os.write(name_file, name)
        end = time.process_time() + seconds
        while time.process_time() < end:
            work()
    os.write(1, b"spent\n")
    signal.pause()
