"""Programs for the tests of the HTML page. Usage: page_cases.py NAME"""

import threading
import time

from driver import arguments, context, cuda, event, run_named, stream

import cuwake

MARKUP = "</script><img src=x onerror=console.error(1)><!--&amp;\"'#&select=x"


def wait():
    cuda.cuEventRecord(event, stream)
    cuda.cuEventSynchronize(event)


def long_kernel():
    with cuwake.range("outer"):
        cuda.cuLaunchKernel(*arguments(7, 400_000))
        wait()


def windows():
    for _ in range(2):
        with cuwake.window():
            cuda.cuLaunchKernel(*arguments(1, 20_000))
            wait()
        time.sleep(0.2)


def threads():
    def launch():
        cuda.cuCtxSetCurrent(context)
        cuda.cuLaunchKernel(*arguments(1, 100))
        barrier.wait()

    barrier = threading.Barrier(100)
    started = [threading.Thread(target=launch) for _ in range(100)]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()
    wait()


def markup():
    """Its range and its file both have that text."""
    with cuwake.range(MARKUP):
        exec(compile("cuda.cuLaunchKernel(*arguments(1, 200_000))", MARKUP, "exec"))  # noqa: S102
        wait()


run_named(globals())
