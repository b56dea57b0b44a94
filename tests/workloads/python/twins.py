"""twins.py LETTER: spins, with a child, in a function whose name begins with that letter.

Without ASLR, nothing else that the sampler reads tells two runs' functions apart: a name
that has no hash is known by its end.
"""

import os
import sys
import time

import gate  # noqa: F401


def spin() -> None:
    with open("/proc/self/comm", "w") as comm:
        comm.write(f"twin_{sys.argv[1]}")
    while time.process_time() < 0.3:
        for _ in range(2000):
            pass
    with open("/proc/self/comm", "w") as comm:
        comm.write("done")


name = sys.argv[1] + "_" * 70
spin.__code__ = spin.__code__.replace(co_qualname=name)
with open("/proc/self/stat") as stat:
    print("main stack", stat.read().split()[27], flush=True)
child = os.fork()
spin()
if child:
    os.wait()
