"""Programs for the tests of stacks. A comment at the end of a line marks it for a test. Usage: programs.py NAME"""

import _ctypes
import _thread
import ctypes
import gc
import itertools
import os
import sys
import threading
import time

from driver import arguments, cuda, event, run_named, stream


def decode():
    time.sleep(0.02)  # decode


def train():
    cuda.cuLaunchKernel(*arguments(1, 1000))  # forward
    cuda.cuLaunchKernel(*arguments(1, 3000))  # backward
    cuda.cuEventRecord(event, stream)
    cuda.cuEventSynchronize(event)  # wait


def loader(steps="40"):
    for _ in range(int(steps)):
        decode()
        train()


def pause():
    print("paused", flush=True)
    sys.stdin.read()  # pause


def states():
    """Each state lasts until the test closes stdin."""

    def spin():
        while is_running:  # spin
            pass  # spin

    def collect():
        while is_running:
            gc.collect()  # collect

    is_running, garbage = True, [[] for _ in range(300_000)]
    threads = [threading.Thread(target=work) for work in (spin, collect)]
    for thread in threads:
        thread.start()
    # This thread runs only C, and takes the GIL after each sleep.
    _thread.start_new_thread(any, (map(time.sleep, itertools.repeat(0.001)),))
    pause()
    is_running = not garbage


def hang():
    """Rank 2 waits for its input. The others wait for a kernel that never starts."""
    train()
    if os.environ.get("RANK") == "2":
        pause()
    cuda.stand_in_hold(stream)
    cuda.cuLaunchKernel(*arguments())  # stuck
    cuda.cuEventRecord(event, stream)
    print("paused", flush=True)
    cuda.cuEventSynchronize(event)  # hung


def storm():
    """It launches small kernels until the file `stop` exists, and then waits for one that never starts."""
    while not os.path.exists("stop"):
        for _ in range(10):
            cuda.cuLaunchKernel(*arguments())
        time.sleep(0.002)
    cuda.stand_in_hold(stream)
    cuda.cuLaunchKernel(*arguments())
    cuda.cuEventRecord(event, stream)
    cuda.cuEventSynchronize(event)  # stormed


class OutlivesThreads:
    """Holds up the interpreter's shutdown, after it has freed the states of these threads, until they have ended.

    CPython 3.10 crashes in take_gil, with or without cuwake, if a daemon thread that waits for the GIL is not scheduled
    until the interpreter has been freed. Later releases never free the main interpreter.
    """

    def __init__(self, threads):
        self.tasks = [f"/proc/self/task/{thread.native_id}".encode() for thread in threads]

    def __del__(self, access=os.access, sleep=time.sleep):
        for task in self.tasks:
            while access(task, 0):
                sleep(0.001)


def churn(seconds):
    """Threads, code objects, libraries and children come and go, and daemon threads go on through the shutdown."""

    def deep(depth):
        return sum(deep(depth - 1) for _ in range(2)) if depth else 1

    def compile_code():
        for number in range(50):
            exec(compile("\n" * number + "deep(4)", f"/generated/{number}.py", "exec"), {"deep": deep})  # noqa: S102

    def forever():
        while True:
            cuda.cuLaunchKernel(*arguments())
            time.sleep(0.001)

    daemons = [threading.Thread(target=forever, daemon=True) for _ in range(3)]
    for thread in daemons:
        thread.start()
    if sys.version_info < (3, 11):
        sys.modules["outlives_threads"] = OutlivesThreads(daemons)
    end = time.monotonic() + float(seconds)
    while time.monotonic() < end:
        threads = [threading.Thread(target=work) for work in (compile_code, train, lambda: deep(9)) * 3]
        for thread in threads:
            thread.start()
        _ctypes.dlclose(ctypes.CDLL("libanl.so.1")._handle)
        if not (child := os.fork()):
            ctypes.CDLL("libanl.so.1")
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        for thread in threads:
            thread.join()


def distinct(count):
    """Each launch has a stack of its own, in code that is then freed. It prints its peak memory in KiB."""
    for number in range(int(count)):
        source = "\n" * (number % 1000) + "cuda.cuLaunchKernel(*arguments())"
        exec(compile(source, f"/generated/{number}.py", "exec"))  # noqa: S102
    with open("/proc/self/status") as status:
        print(next(line for line in status if line.startswith("VmHWM")).split()[1])


def tensors(library):
    """It prints how many reports reached the function that the collector stands in front of."""
    c10 = ctypes.CDLL(library)
    c10.allocate.argtypes = ctypes.c_size_t, ctypes.c_long, ctypes.c_int
    for step in range(1, 41):
        c10.allocate(step << 30, 1 << 20, True)  # kept
        c10.allocate(step << 40, 1 << 20, False)
        c10.allocate(step << 20, 1 << 30, True)
        train()
        c10.allocate(step << 20, -1 << 30, True)
    print(ctypes.c_long.in_dll(c10, "reports").value)


run_named(globals())
