"""Importing it prints `ready`, and waits for the FIFO `go`."""

print("ready", flush=True)
with open("go"):
    pass
