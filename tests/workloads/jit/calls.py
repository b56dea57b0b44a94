"""Calls Python and C from hot loops."""

from rounds import run


def leaf(number: int) -> int:
    return number * number + 1


def inner(rounds: int) -> int:
    total = 0
    for number in range(rounds):
        total += leaf(number) & 255 if number % 3 else len(str(number))
    return total


def outer() -> None:
    sum(map(inner, [10_000] * 10))


run(outer)
