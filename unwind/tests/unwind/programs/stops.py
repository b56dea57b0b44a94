"""Run by gdb: prints registers and a backtrace at many stops, and waits for a line after each."""

import os
import sys

import gdb

REGISTERS = os.environ["REGISTERS"].split()
# gdb also shows frames that it derives from debug information, which are not on the stack.
DERIVED = (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME)


def register(frame, name):
    if frame.architecture().name() == "i386":
        return (
            0 if name.startswith("r") else int(frame.read_register("e" + name)) % 2**32
        )
    return (
        int(frame.read_register(name if name.startswith("r") else "r" + name)) % 2**64
    )


def report():
    frame = gdb.newest_frame()
    numbers = [
        gdb.selected_inferior().pid,
        *(register(frame, name) for name in REGISTERS),
    ]
    while frame is not None:
        if frame.type() not in DERIVED:
            numbers.append(frame.pc())
        frame = frame.older()
    print("\nstack", *numbers, flush=True)
    if not sys.stdin.readline():
        sys.exit(1)


gdb.execute("set backtrace past-main on")
gdb.execute("set backtrace past-entry on")
gdb.execute("handle SIGUSR1 SIGUSR2 nostop noprint pass")
gdb.execute("starti")
for function in os.environ["FUNCTIONS"].split():
    gdb.execute(f"tbreak {function}")
    gdb.execute("continue")
    for _ in range(int(os.environ["STEPS"])):
        report()
        gdb.execute("stepi", to_string=True)
