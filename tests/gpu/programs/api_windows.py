"""Windows, ranges, steps and schedules. A kernel's number of blocks tells where it was launched."""

import collections
import contextlib
import os
import re
import signal
import sys
import threading
import time
import unittest
from pathlib import Path

from scenario import Gpu, dump, fails, main, on_another_thread, pick, same

import cuwake

OUTSIDE = 99


def kernels_by_window(*flags):
    return dict(collections.Counter((kernel["window"], kernel["grid"][0]) for kernel in dump("kernel", *flags)))


def attach():
    """CUPTI's first start waits for the GPU, so it must come before a stream is held."""
    with cuwake.window(warmup=True):
        pass


def test_twenty_windows_hold_exactly_their_kernels_while_none_has_run():
    gpu = Gpu()
    attach()
    windows = []
    with gpu.held():
        for number in range(1, 21):
            gpu.spin(blocks=OUTSIDE)
            with cuwake.window(f"w{number}") as window:
                for _ in range(number):
                    gpu.spin(blocks=number)
            windows.append(window)
            if number % 5 == 0:
                # Long enough for CUPTI to be switched off in between.
                time.sleep(0.3)
        same([window.summary().unfinished for window in windows], list(range(1, 21)))
        assert not any(window.summary().complete for window in windows)
        with fails("TIMED_OUT", "unfinished operations: 3"):
            windows[2].wait(0.05)

    summaries = [window.wait() for window in windows]
    same([(s.kernels, s.calls, s.unfinished, s.lost_records) for s in summaries], [(n, n, 0, 0) for n in range(1, 21)])
    same(kernels_by_window(), {(number, number): number for number in range(1, 21)})
    same(kernels_by_window("--window", "w7", "--window", "2-3"), {(2, 2): 2, (3, 3): 3, (7, 7): 7})
    ends = {window["index"]: window["end_ns"] for window in dump("window")}
    for kernel in dump("kernel"):
        assert kernel["end_ns"] > ends[kernel["window"]] and "without_call" not in kernel, kernel


def test_a_window_completes_while_later_work_in_its_buffer_is_stuck():
    gpu = Gpu()
    attach()
    other = gpu.new_stream()
    gpu.spin(stream=other)
    with cuwake.window() as window:
        for _ in range(3):
            gpu.spin(2000, stream=other)
    with gpu.held():
        with cuwake.window():
            gpu.spin(blocks=2)
        same(window.wait(30).kernels, 3)
        (logged,) = dump("window", "--window", "1")
        calls = {call["correlation"]: call for call in dump("call", "--window", "1")}
        for kernel in dump("kernel"):
            call = calls[kernel["correlation"]]
            assert logged["start_ns"] <= call["start_ns"] <= call["end_ns"] <= logged["end_ns"], (logged, call)
            assert call["start_ns"] - 50_000 < kernel["start_ns"] < kernel["end_ns"] < time.time_ns(), (call, kernel)
            assert kernel["name"] == "spin" and 1.99e6 < kernel["end_ns"] - kernel["start_ns"] < 1e8, kernel
    gpu.synchronize()
    same(kernels_by_window(), {(1, 1): 3, (2, 2): 1})


def test_a_call_that_outlasts_its_window_is_whole_or_absent():
    gpu = Gpu()
    attach()
    waiting = threading.Thread(target=gpu.call, args=["cuStreamSynchronize", gpu.stream])
    with gpu.held():
        with cuwake.window() as window:
            gpu.spin(stream=gpu.new_stream())
            waiting.start()
            time.sleep(0.1)
        time.sleep(0.6)
        released = time.time_ns()
    waiting.join()
    same(window.wait().kernels, 1)
    for call in dump("call"):
        assert call["end_ns"] >= (released if call["name"] == "cuStreamSynchronize" else call["start_ns"]), call


def test_asking_after_each_of_many_unfinished_windows_loses_nothing():
    gpu = Gpu()
    attach()
    with gpu.held():
        for _ in range(400):
            with cuwake.window() as window:
                gpu.spin()
            same(window.summary().unfinished, 1)
    same(window.wait().lost_records, 0)
    same(len(dump("kernel")), 400)


def test_ctrl_c_while_opening_leaves_no_window_open():
    gpu = Gpu()
    attach()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stream:
        stream.enter_context(gpu.held())
        threading.Timer(0.3, lambda: (os.kill(os.getpid(), signal.SIGINT), stream.close())).start()
        cuwake.window(synchronize=True).open()
        raise AssertionError("it was not interrupted")
    cuwake.window().open().close()


def test_windows_stay_exact_across_full_buffers_and_threads():
    gpu = Gpu()

    def launch(number):
        gpu.call("cuCtxSetCurrent", gpu.context)
        for _ in range(2500):
            gpu.spin(0, number)

    windows = []
    for number in range(1, 7):
        with cuwake.window() as window:
            threads = [threading.Thread(target=launch, args=[number]) for _ in range(3)]
            for action in (threading.Thread.start, threading.Thread.join):
                list(map(action, threads))
        windows.append(window)
        launch(OUTSIDE)
    same([window.wait().kernels for window in windows], [7500] * 6)
    same(kernels_by_window(), {(number - 1, number): 7500 for number in range(1, 7)})


def test_a_window_keeps_its_description():
    gpu = Gpu()
    cuwake.step()
    values = {"batch": 8, "rate": 0.5, "cached": True, "note": 'a\x1b"\u03c0', "big": 2**70, "bad": float("inf")}
    with cuwake.window("decode", level=" GPU", synchronize=True, values={"level": "mine"}, **values) as window:
        gpu.spin(20_000)
    same(window.summary().unfinished, 0)
    summary = window.wait()
    same((summary.index, summary.kernels, summary.calls, summary.path.parent), (0, 1, 0, Path.cwd() / "cuwake-logs"))

    (logged,) = dump("window")
    fields = ("label", "trigger", "level", "step", "warmup", "synchronized_start", "synchronized_end")
    same(pick([logged], *fields), [("decode", "code", "gpu", 1, False, True, True)])
    same(logged["values"], values | {"big": str(2**70), "bad": "inf", "level": "mine"})
    (kernel,) = dump("kernel")
    assert logged["start_ns"] < kernel["start_ns"] < kernel["end_ns"] < logged["end_ns"]
    # They were made before CUPTI was loaded.
    assert dump("device") and dump("context") and dump("stream")


def test_each_window_has_its_own_level():
    gpu = Gpu()
    calls = []
    for level in ("all", "gpu", "standard", "all", "standard", "gpu"):
        with cuwake.window(level=level) as window:
            gpu.spin()
        calls.append((window.wait().kernels, window.wait().calls))
    same(calls, [(1, 1), (1, 0), (1, 1), (1, 1), (1, 1), (1, 0)])


def test_a_window_can_open_before_cuda_starts_and_close_on_another_thread():
    window = on_another_thread(lambda: cuwake.window(synchronize=True).open())
    Gpu().spin()
    on_another_thread(window.close)
    same(window.wait().kernels, 1)


def test_ranges_and_steps_are_recorded_in_windows_at_any_level():
    Gpu()
    with cuwake.range("before"):
        same(cuwake.step(), 1)
        window = cuwake.window(level="gpu").open()
    with cuwake.range("inside"):
        cuwake.step()
    with cuwake.range("across"):
        window.close()
    with cuwake.range("after"):
        cuwake.step()
    same(window.wait().ranges, 2)
    ranges = sorted(dump("range"), key=lambda line: line["start_ns"])
    same(pick(ranges, "name", "domain", "window"), [("inside", "cuwake", 0), ("across", "cuwake", 0)])
    assert ranges[1]["end_ns"] >= dump("window")[0]["end_ns"]
    same(pick(dump("step"), "step", "window"), [(1, 0)])


def test_a_schedule_skips_warms_up_and_repeats():
    gpu = Gpu()
    with cuwake.schedule("train", skip=2, warmup=1, active=3, repeat=2, batch=4) as schedule:
        for step in range(20):
            gpu.spin(blocks=step + 1)
            cuwake.step()
    same([window.wait().kernels for window in schedule.windows], [3, 3])
    active = {(1, 4): 1, (1, 5): 1, (1, 6): 1, (3, 10): 1, (3, 11): 1, (3, 12): 1}
    same(kernels_by_window("--window", "train"), active)
    same(kernels_by_window("--warmup"), active | {(0, 3): 1, (2, 9): 1})
    same(kernels_by_window("--window", "2"), {(2, 9): 1})
    same(pick(dump("window", "--warmup"), "step", "warmup"), [(2, True), (3, False), (8, True), (9, False)])
    same([line["step"] for line in dump("step")], [3, 4, 5, 9, 10, 11])

    cuwake.schedule(active=1).start()
    cuwake.step()
    with cuwake.schedule(active=2, repeat=None) as endless:
        with fails("WINDOW_OPEN", "still running"):
            cuwake.schedule(active=1).start()
        for _ in range(5):
            gpu.spin()
            cuwake.step()
    same([window.wait().kernels for window in endless.windows], [2, 2, 1])


def test_misuse_is_a_clear_error_and_harms_nothing():
    gpu = Gpu()
    Path("file").touch()
    with fails("OUTPUT", "cannot write a log in"):
        cuwake.window(output="file/logs").open()
    with fails("INVALID_ARGUMENT", "one of gpu, standard, full, all"):
        cuwake.window(level="max").open()
    with fails("INVALID_ARGUMENT", "the limit is 16384"):
        cuwake.window(text="x" * 20_000).open()
    with fails("INVALID_ARGUMENT", "active must be at least 1"):
        cuwake.schedule(active=0)
    with fails("NO_WINDOW", "has not been opened"):
        cuwake.window().close()

    with cuwake.window("outer") as window:
        with fails("WINDOW_OPEN", 'window 0 ("outer") is still open'):
            cuwake.window("inner").open()
        with fails("WINDOW_OPEN", "window 0 is still open"):
            window.wait()
        gpu.spin()
    with fails("NO_WINDOW", "window 0 is not open"):
        window.close()
    with fails("INVALID_ARGUMENT", "a process has one log"):
        cuwake.window(output="elsewhere").open()
    same(window.wait().kernels, 1)
    same(len(dump("window")), 1)


def test_slips_in_python_show_where_they_are_made():
    async def serve():
        pass

    for slip, part in [
        (lambda: cuwake.range(serve), "expected a str"),
        (lambda: cuwake.range("name")(serve), "returns before its work is done"),
        (lambda: cuwake.schedule(7, skip=3, active=1), "expected a str"),
        (lambda: cuwake.schedule(wait=5, active=1), "use schedule(skip=...)"),
        (lambda: cuwake.window(Level="gpu"), "use level"),
        (lambda: cuwake.window(warmup=2), "must be True or False"),
    ]:
        with unittest.TestCase().assertRaisesRegex(TypeError, re.escape(part)):
            slip()
    with unittest.TestCase().assertWarnsRegex(RuntimeWarning, "called 1 times"), cuwake.schedule(skip=5, active=1):
        cuwake.step()

    reused = cuwake.range("reused")
    with cuwake.window() as window, reused, reused:
        same(reused(abs)(-5), 5)
    same(window.wait().ranges, 3)


def test_a_forked_child_leaves_the_recording_alone():
    gpu = Gpu()
    with cuwake.window() as window:
        gpu.spin()
        if os.fork() == 0:
            with cuwake.range("child"), fails("UNAVAILABLE", "forked"):
                cuwake.step()
                cuwake.window().open()
            sys.exit(7)
        same(os.waitstatus_to_exitcode(os.wait()[1]), 7)
        gpu.spin()
    summary = window.wait()
    same((summary.kernels, summary.ranges, dump("step")), (2, 0, []))


def test_windows_come_and_go_beside_a_graph_capture():
    gpu = Gpu()
    attach()
    with gpu.capturing():
        for _ in range(2):
            window = on_another_thread(lambda: cuwake.window().open())
            window.close()
            same(window.wait().kernels, 0)
            time.sleep(0.3)


def test_a_program_records_itself_within_a_budget():
    gpu = Gpu()
    with fails("INVALID_ARGUMENT", "with its % sign"):
        cuwake.record("0.03")
    gpu.spin(blocks=OUTSIDE)
    cuwake.record("3%")
    gpu.spin(blocks=2)
    gpu.synchronize()
    same((kernels_by_window(), pick(dump("window"), "trigger", "sampling")), ({(0, 2): 1}, [("budget", None)]))


main(globals())
