"""Two threads take two locks in opposite orders."""

import threading

first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(3)


def transfer(held, wanted):
    with held:
        both.wait()
        wanted.acquire()  # stuck


for locks in (first, second), (second, first):
    threading.Thread(target=transfer, args=locks).start()
both.wait()
print("ready", flush=True)
