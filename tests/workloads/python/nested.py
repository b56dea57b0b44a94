"""nested.py DEPTH SECONDS [START]: spins that many functions deep.

Given the Unix time of its start, it keeps its age in milliseconds as its name.
"""

import sys
import time


def spin():
    end = time.time() + float(sys.argv[2])
    while time.time() < end:
        if sys.argv[3:]:
            with open("/proc/self/comm", "w") as comm:
                comm.write(f"age{int(1000 * (time.time() - float(sys.argv[3])))}")
        for _ in range(20_000):
            pass


names = {"level0": spin}
for level in range(int(sys.argv[1])):
    source = f"def level{level + 1}(): level{level}()"
    exec(source, names)  # noqa: S102
names[f"level{sys.argv[1]}"]()
