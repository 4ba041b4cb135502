"""Stream-ordered timers."""

import gc
import os
import time
import types
from pathlib import Path

from scenario import Gpu, dump, fails, main, on_another_thread, pick, same

import cuwake

MILLISECOND = 1_000_000


def test_a_timer_covers_its_work_and_tells_the_delay():
    gpu, statistics = Gpu(), cuwake.Statistics()
    with cuwake.window():
        gpu.spin()
        with gpu.held():
            before_creation = time.monotonic_ns()
            timer = cuwake.Timer(statistics, gpu.stream.value)
            created = time.monotonic_ns()
            gpu.spin(2000)
            gpu.spin(3000)
            timer.stop_and_record("work", "delay")
            time.sleep(0.05)
            same(statistics.names(), [])
            released = time.monotonic_ns()
    gpu.synchronize()
    longest = time.monotonic_ns() - before_creation - 5 * MILLISECOND

    same(statistics.names(), ["delay", "work"])
    work = statistics["work"]
    assert work.count == 1 and 4.99 * MILLISECOND < work.total_ns < 5.5 * MILLISECOND, work
    same({work.min_ns, work.max_ns, work.p50_ns, statistics.percentile_ns("work", 99.9)}, {work.total_ns})

    (logged,) = dump("timer")
    same(pick([logged], "name", "delay_name", "elapsed_ns", "window"), [("work", "delay", work.total_ns, 0)])
    assert logged["delay_min_ns"] <= longest and logged["delay_max_ns"] >= released - created, logged
    same(statistics["delay"].total_ns, (logged["delay_min_ns"] + logged["delay_max_ns"]) // 2)


def test_timers_need_no_log_and_work_from_any_thread():
    gpu, statistics = Gpu(), cuwake.Statistics()
    for stream in [gpu.stream.value, 0] * 50:
        timer = on_another_thread(lambda stream=stream: cuwake.Timer(statistics, stream))
        on_another_thread(lambda timer=timer: timer.stop_and_record("empty"))
    gpu.synchronize()
    same(statistics["empty"].count, 100)
    same(list(Path().iterdir()), [])


def test_dropping_the_statistics_logs_the_finished_and_cancels_the_rest():
    gpu, statistics = Gpu(), cuwake.Statistics()
    with cuwake.window():
        pass
    cuwake.Timer(statistics, gpu.stream.value).stop_and_record("finished")
    gpu.synchronize()
    with gpu.held():
        stopped, running = (cuwake.Timer(statistics, gpu.stream.value) for _ in range(2))
        stopped.stop_and_record("stopped")
        del statistics
        gc.collect()
        running.stop_and_record("running")
    gpu.synchronize()
    same(pick(dump("timer"), "name", "window"), [("finished", None)])


def test_disabled_statistics_never_load_the_driver():
    statistics = cuwake.Statistics(enabled=False)
    timer = cuwake.Timer(statistics, None)
    timer.stop_and_record("work", "delay")
    with fails("TIMER_STOPPED", "stopped before"):
        timer.stop_and_record("work")
    same((statistics.names(), statistics.get("work"), len(os.listdir("/proc/self/task"))), ([], None, 1))
    maps = Path("/proc/self/maps").read_text()
    assert "libcuda" not in maps and "stand_in" not in maps


def test_cancelled_timers_record_nothing():
    gpu, statistics, others = Gpu(), cuwake.Statistics(), cuwake.Statistics()
    with gpu.held():
        cuwake.Timer(statistics, gpu.stream.value).stop_and_record("stopped")
        cuwake.Timer(others, gpu.stream.value).stop_and_record("other")
        running = cuwake.Timer(statistics, gpu.stream.value)
        statistics.cancel_in_flight()
        running.stop_and_record("running")
        cuwake.Timer(statistics, gpu.stream.value).stop_and_record("later")
    gpu.synchronize()
    same((statistics.names(), others.names()), (["later"], ["other"]))


def test_misuse_is_a_clear_error():
    gpu, statistics = Gpu(), cuwake.Statistics()
    timer = cuwake.Timer(statistics, gpu.stream.value)
    timer.stop_and_record("once")
    with fails("TIMER_STOPPED", "stopped before"):
        timer.stop_and_record("twice")
    with fails("INVALID_ARGUMENT", "cannot share"):
        cuwake.Timer(statistics, 0).stop_and_record("same", "same")
    per_thread = on_another_thread(lambda: cuwake.Timer(statistics, 2))
    with fails("INVALID_ARGUMENT", "per-thread default stream"):
        per_thread.stop_and_record("elsewhere")
    with fails("INVALID_ARGUMENT", "device 1 is not current"):
        cuwake.Timer(statistics, types.SimpleNamespace(cuda_stream=0, device_index=1))
    with fails("INVALID_ARGUMENT", "from 0 to 100"):
        statistics.percentile_ns("once", 101)
    gpu.synchronize()
    same(statistics.names(), ["once"])


def test_a_graph_capture_refuses_timers_and_stays_intact():
    gpu, statistics = Gpu(), cuwake.Statistics()
    other = gpu.new_stream()
    started_before = cuwake.Timer(statistics, gpu.stream.value)
    with gpu.capturing():
        with fails("STREAM_CAPTURING", "captured into a graph"):
            cuwake.Timer(statistics, gpu.stream.value)
        with fails("STREAM_CAPTURING", "captured into a graph"):
            started_before.stop_and_record("refused")
        timer = cuwake.Timer(statistics, other.value)
        gpu.spin(20_000, stream=other)
        timer.stop_and_record("beside", "delay")
        while "beside" not in statistics:
            time.sleep(0.005)
    same(statistics.names(), ["beside", "delay"])


def test_timers_survive_a_reset_of_the_device():
    gpu, statistics = Gpu(), cuwake.Statistics()
    cuwake.Timer(statistics, 0).stop_and_record("before", "delay")
    running = cuwake.Timer(statistics, 0)
    gpu.synchronize()
    same(statistics["before"].count, 1)
    gpu.call("cuDevicePrimaryCtxReset_v2", 0)
    gpu.start_context()
    with fails("CUDA", "was reset"):
        running.stop_and_record("across")
    cuwake.Timer(statistics, 0).stop_and_record("after", "delay")
    gpu.synchronize()
    same(statistics.names(), ["after", "before", "delay"])


main(globals())
