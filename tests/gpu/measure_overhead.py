"""Prints what each tracer adds to four workloads. It is a benchmark, and needs PyTorch, nvcc and a C++ compiler.

Separate runs differ by more than the tracers do. So all contenders stay alive, and take short turns on one core in
random order; each figure is the median of a contender's ratios to the untraced turn of the same round.
"""

import argparse
import importlib.util
import json
import random
import select
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from multiprocessing.connection import Listener
from pathlib import Path

from harness import CUWAKE, DIST, LIBRARY, PROGRAMS, SCRATCH, compiled, execute, record

WORKLOADS = ("eager training", "GPU-bound training", "launch storm", "graph replay", "long graph replay")
FOLDER = Path(SCRATCH.name)


def build_floor():
    checks = json.loads(execute(CUWAKE, "doctor", "--json").stdout)["checks"]
    cupti = Path(next(check["path"] for check in checks if check["name"] == "cupti"))
    headers = [cupti.parent.parent / "include", Path(shutil.which("nvcc")).resolve().parents[1] / "include"]
    flags = ["-O2", "-shared", "-fPIC", *(f"-I{folder}" for folder in headers), f"-Wl,-rpath,{cupti.parent}"]
    execute("c++", PROGRAMS / "floor.cpp", *flags, cupti, "-o", FOLDER / "floor.so")
    return FOLDER / "floor.so"


def contenders(more_floors):
    """Each with what goes in front of its command."""

    def injected(library, *variables):
        return ["env", f"CUDA_INJECTION64_PATH={library}", f"NVTX_INJECTION64_PATH={library}", *variables]

    def cuwake(name, *variables):
        return name, injected(LIBRARY, f"CUWAKE_OUTPUT={FOLDER / name}", *variables)

    floor = build_floor()
    yield from ((f"untraced{again}", []) for again in ("", " again"))
    yield from (cuwake(f"cuwake, no window yet{again}", "CUWAKE_CAPTURE=manual") for again in ("", ", again"))
    yield from (cuwake(f"cuwake {level}", f"CUWAKE_LEVEL={level}") for level in ("gpu", "standard", "full", "all"))
    yield cuwake("cuwake standard, graphs whole", "CUWAKE_GRAPHS=whole")
    yield "floor", injected(floor)
    yield from ((f"floor, {variables}", injected(floor, *shlex.split(variables))) for variables in more_floors)
    yield "torch.profiler", []
    if shutil.which("nsys"):
        flags = "-t cuda,nvtx -s none --cpuctxsw=none --cuda-graph-trace=node -o"
        yield "nsys", ["nsys", "profile", *flags.split(), FOLDER / "nsys"]
    else:
        print("skipped: nsys is not on PATH")
    if importlib.util.find_spec("triton"):
        yield "Proton", []
    else:
        print("skipped: Triton is not installed")


def ask(line, task):
    line.send(task)
    return line.recv()


def take_turns(lines, workloads, rounds):
    """A contender that fails leaves `lines`, and keeps the turns that it had."""
    tasks = (*workloads, "latencies", "usage")
    answers = {(name, task): [] for name in lines for task in tasks}
    # The first turn loads kernels.
    for name, task in answers:
        ask(lines[name], task)
    for number in range(1, rounds + 1):
        for task in tasks:
            for name in random.sample(list(lines), len(lines)):
                try:
                    answers[name, task].append(ask(lines[name], task))
                except (EOFError, ConnectionError):
                    print(f"FAILED: {name}, at {task} in round {number}; its figures are those until then")
                    del lines[name]
    return answers


def show(names, workloads, answers):
    print(
        "untraced, a turn:", *(f"{it} {statistics.median(answers['untraced', it]) * 1e3:.2f} ms;" for it in workloads)
    )
    print(
        "| Added time: median (quartiles) |",
        " | ".join(workloads),
        "| launch p99.9 | drain CPU | memory: first, most, last |",
    )
    for name in names:
        cells = []
        for workload in workloads:
            pairs = zip(answers[name, workload], answers["untraced", workload])
            low, median, high = statistics.quantiles([100 * (own / untraced - 1) for own, untraced in pairs])
            cells.append(f"{median:.1f}% ({low:.1f} to {high:.1f})")
        latencies = sorted(each for turn in answers[name, "latencies"] for each in turn)
        drain_seconds, resident = zip(*answers[name, "usage"])
        cells += [
            f"{latencies[len(latencies) * 999 // 1000] / 1e3:.1f} us",
            f"{drain_seconds[-1] - drain_seconds[0]:.2f} s" if name.startswith("cuwake") else "",
            f"{resident[0] / 1e6:.0f}, {max(resident) / 1e6:.0f}, {resident[-1] / 1e6:.0f} MB",
        ]
        print("|", name, "|", " | ".join(cells), "|")
    for name in (name for name in names if name.startswith("cuwake")):
        (log,) = json.loads(execute(CUWAKE, "info", "--json", FOLDER / name).stdout)["logs"]
        print(
            f"{name}: {log['records']} records in {log['bytes']} bytes, losses {log['losses']}, troubles {log['troubles']}"
        )


def show_closing(storms):
    command, module = [sys.executable, PROGRAMS / "closing.py", storms], {"PYTHONPATH": DIST / "lib/python"}
    print(
        "closing a window after 5 million kernels:", record(*command, "window", way="linked", **module).stdout, end=""
    )
    for way in ("linked", "injection") * 3:
        exiting = float(record(*command, "exit", way=way, **module).stdout)
        print(
            f"exiting after them, {'untraced' if way == 'linked' else 'recorded'}: {(time.monotonic() - exiting) * 1e3:.0f} ms"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--floor", action="append", default=[], metavar="VARIABLES", help="add a variant of floor.cpp")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, help="run just these workloads")
    arguments = parser.parse_args()
    workloads = arguments.only or WORKLOADS
    storms = compiled(PROGRAMS / "storms.cu", "-O2", "-shared", "-Xcompiler=-fPIC")
    prefixes, address, lines = dict(contenders(arguments.floor)), str(FOLDER / "referee"), {}
    with Listener(address, backlog=len(prefixes)) as listener:
        command = [sys.executable, PROGRAMS / "contender.py", address, storms]
        processes = [
            subprocess.Popen([*it, *command, name], stdout=subprocess.DEVNULL) for name, it in prefixes.items()
        ]
        try:
            while len(lines) < len(prefixes):
                assert all(process.poll() is None for process in processes), "a contender has failed"
                if select.select([listener._listener._socket], [], [], 1)[0]:
                    line = listener.accept()
                    lines[line.recv()] = line
            show(list(prefixes), workloads, take_turns(lines, workloads, arguments.rounds))
            for name in (name for name in lines if name.startswith("floor")):
                print(f"{name}:", ask(lines[name], "floor's bytes"), "bytes of records")
        finally:
            for process in processes:
                process.kill()
                process.wait()
    if not arguments.only:
        show_closing(storms)
    if failed := [name for name in prefixes if name not in lines]:
        sys.exit(f"These failed before the last round: {'; '.join(failed)}")


main()
