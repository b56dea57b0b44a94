"""Works in one way after another, and prints the stack of each as the interpreter sees it.

While it does, the thread is called `steady`.
"""

import asyncio
import gc
import os
import random
import sys
import threading
import time

import native

MILLISECONDS = 120


def rename(name):
    with open("/proc/thread-self/comm", "w") as comm:
        comm.write(name)


def announce(frame, *leaves):
    names = list(leaves)
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        if name == "crossing":
            names.insert(0, "call_back")
        names.insert(
            0, f"{name} ({os.path.basename(code.co_filename)}:{frame.f_lineno})"
        )
        frame = frame.f_back
    os.write(1, f"stack {';'.join(names)}\n".encode())
    rename("steady")


def spin(milliseconds):
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        for _ in range(2000):
            pass


def work():
    _ = announce(sys._getframe()), spin(MILLISECONDS), rename("between")


def in_extension():
    _ = announce(sys._getframe(), "without_gil"), native.without_gil(MILLISECONDS)
    rename("between")


def crossing():
    native.call_back(work)


def generator():
    yield work()


def delegating():
    yield from generator()


async def coroutine():
    await asyncio.sleep(0)
    work()


async def awaiting():
    await coroutine()


class Shape:
    def __init__(self, is_hot):
        if is_hot:
            work()


def größe():
    名前()


def 名前():
    𠮷()


def 𠮷():
    work()


def recursive(depth):
    recursive(depth - 1) if depth else work()


def in_threads():
    threads = [threading.Thread(target=it) for it in (work, in_extension)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def in_worker():
    if os.fork() == 0:
        work()
        os._exit(0)
    os.wait()


def made_and_freed():
    """Prints how many functions it made, and at how many addresses."""
    addresses = set()
    for number in range(100):
        names = {"spin": spin}
        source = f"def made_{number:03}():\n spin(4)"
        exec(compile(source, f"made_{number:03}.py", "exec"), names)  # noqa: S102
        addresses.add(id(names[f"made_{number:03}"].__code__))
        names[f"made_{number:03}"]()
        names.clear()
        # A free-threaded build frees code only in a collection.
        if "t" in sys.abiflags and number % 25 == 24:
            gc.collect()
    print("made 100 at", len(addresses))


def remade():
    """Two functions in turn, which differ only in the line that spins."""
    for number in range(40):
        names = {"odd": odd, "even": even}
        gap, callee = ("\n\n", "odd") if number % 2 else ("\n", "even")
        exec(compile(f"def twin():{gap} {callee}()", "twin.py", "exec"), names)  # noqa: S102
        names["twin"]()
        names.clear()


def odd():
    spin(4)


def even():
    spin(4)


def heavy():
    spin(random.uniform(1.5, 4.5))


def light():
    spin(random.uniform(0.5, 1.5))


def tour():
    loop = asyncio.new_event_loop()
    # Often enough for the interpreter to specialize the call.
    for is_hot in [False] * 200 + [True]:
        Shape(is_hot)
    work()
    in_extension()
    crossing()
    list(delegating())
    loop.run_until_complete(awaiting())
    größe()
    recursive(100)
    in_threads()
    in_worker()
    made_and_freed()
    remade()


if sys.argv[1] == "tour":
    import gate  # noqa: F401

    tour()
else:
    # Above other tests, and below py-spy.
    os.setpriority(os.PRIO_PROCESS, 0, -10)
    for _ in range(400):
        heavy()
        light()
