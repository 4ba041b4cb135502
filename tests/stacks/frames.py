"""Launches from all kinds of frames. For each launch, it prints its number of blocks and the interpreter's own stack."""

import asyncio
import contextlib
import functools
import itertools
import json
import sys
import threading

from driver import arguments, cuda

numbers, stacks = itertools.count(1), {}


def noted():
    frame, stack = sys._getframe(1), []
    while frame:
        code = frame.f_code
        stack.insert(0, [getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno])
        frame = frame.f_back
    number = next(numbers)
    stacks[number] = stack
    return arguments(number)


def launch():
    cuda.cuLaunchKernel(*noted())


def generator():
    launch()
    yield
    yield from (launch() for _ in range(2))
    try:
        yield
    finally:
        launch()


async def coroutine(depth):
    await asyncio.sleep(0)
    launch()
    if depth:
        await asyncio.gather(coroutine(0), coroutine(0))
        await coroutine(depth - 1)


def decorated(function):
    @functools.wraps(function)
    def wrapper():
        launch()
        return function()

    return wrapper


@contextlib.contextmanager
def context():
    launch()
    yield
    launch()


@decorated
@context()
def several_lines():
    return max(
        [1, 2],
        key=lambda value: launch() or value,
    )


class Object:
    def __init__(self):
        launch()

    @property
    def größe(self):
        return [launch() for _ in range(2)]

    def __del__(self):
        launch()


def recursive(depth):
    return recursive(depth - 1) if depth else launch()


def compiled(number):
    """The code objects are freed at once, so later ones get their addresses."""
    name = ("plain", "é", "模型", "🔥")[number % 4]
    source = "\n" * (number * 37 % 700) + "def function():\n" + " # gap\n" * (number % 300) + " launch()\nfunction()"
    names = {"launch": launch}
    exec(compile(source, f"/{name}/{number % 7}.py", "exec"), names)  # noqa: S102
    names.clear()


def everything():
    for _ in generator():
        launch()
    asyncio.run(coroutine(2))
    several_lines()
    _ = Object().größe
    recursive(5)


# The interpreter specialises instructions after a few runs.
for _ in range(40):
    everything()
threads = [threading.Thread(target=everything) for _ in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
recursive(200)
recursive(900)
for number in range(1000):
    compiled(number)
print(json.dumps(stacks))
