"""As shop.c. The regression's own time is all in the interpreter's comparison of strings."""

import sys
import time


class Cart:
    def __init__(self, products):
        self.catalog = [f"product {number}" for number in range(products // 20)]

    def in_stock(self, wanted):
        found = wanted in self.catalog  # hot
        return found or wanted.upper() in self.catalog


def render(state):
    for step in range(2000):
        state = (state * state + step) % 1009
    return state


def serve(cart):
    state = 1
    while time.process_time() < 1:
        state = render(state + cart.in_stock(f"product x{state}"))


serve(Cart(int(sys.argv[1])))
