"""Prints as JSON the start of `_PyRuntime`, and the line tables of a real module."""

import argparse
import ctypes
import dis
import json


def tables(code):
    table = code.co_linetable if hasattr(code, "co_lines") else code.co_lnotab
    if hasattr(code, "co_lines"):
        ends = [(start, end - 2, line) for start, end, line in code.co_lines() if line]
        lines = [(at, line) for first, last, line in ends for at in (first, last)]
    else:
        lines = list(dis.findlinestarts(code))
    yield code.co_firstlineno, list(table), lines
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from tables(constant)


runtime = (ctypes.c_ubyte * 1024).in_dll(ctypes.pythonapi, "_PyRuntime")
with open(argparse.__file__, "rb") as source:
    module = compile(source.read(), "argparse", "exec")
print(json.dumps([list(runtime), list(tables(module))]))
