"""Importing it prints where the process's main stack starts, and waits for the FIFO `go`."""

with open("/proc/self/stat") as stat:
    print("family", stat.read().split()[27], flush=True)
with open("go"):
    pass
