"""Prints what each tracer adds to four workloads. It is a benchmark, and needs PyTorch, nvcc and a C++ compiler.

Separate runs differ by more than the tracers do. So all contenders stay alive, and take short turns on one core in
random order; each figure is the median of a contender's ratios to the untraced turn of the same round. Like
processes still differ by a few points, which --copies evens out.

A median would hide the samples that --max-overhead takes, so --budget prints means. It needs one workload, and rounds
for at least a minute.
"""

import argparse
import collections
import contextlib
import dataclasses
import importlib.util
import itertools
import json
import random
import select
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from multiprocessing.connection import Connection, Listener
from pathlib import Path

from harness import CUWAKE, DIST, LIBRARY, PROGRAMS, SCRATCH, compiled, cupti_of_the_wheel, execute, record

WORKLOADS = ("eager training", "GPU-bound training", "launch storm", "graph replay", "long graph replay")
FOLDER = Path(SCRATCH.name)


def build_floor():
    checks = json.loads(execute(CUWAKE, "doctor", "--json").stdout)["checks"]
    cupti = cupti_of_the_wheel() or Path(next(check["path"] for check in checks if check["name"] == "cupti"))
    headers = [cupti.parent.parent / "include", Path(shutil.which("nvcc")).resolve().parents[1] / "include"]
    flags = ["-O2", "-shared", "-fPIC", *(f"-I{folder}" for folder in headers), f"-Wl,-rpath,{cupti.parent}"]
    execute("c++", PROGRAMS / "floor.cpp", *flags, cupti, "-o", FOLDER / "floor.so")
    return FOLDER / "floor.so"


def contenders(more_floors, previous, budget):
    """Each with what goes in front of its command."""

    def injected(library, *variables):
        return ["env", f"CUDA_INJECTION64_PATH={library}", f"NVTX_INJECTION64_PATH={library}", *variables]

    def cuwake(name, *variables):
        return name, injected(LIBRARY, f"CUWAKE_OUTPUT={FOLDER / name}", *variables)

    floor = build_floor()
    yield from ((f"untraced{again}", []) for again in ("", " again"))
    yield from (cuwake(f"cuwake, no window yet{again}", "CUWAKE_CAPTURE=manual") for again in ("", ", again"))
    yield from (cuwake(f"cuwake {level}", f"CUWAKE_LEVEL={level}") for level in ("gpu", "standard", "full", "all"))
    yield cuwake("cuwake standard, no stacks", "CUWAKE_NO_STACKS=1")
    yield cuwake("cuwake standard, no telemetry", "CUWAKE_NO_TELEMETRY=1")
    yield cuwake("cuwake standard, graphs whole", "CUWAKE_GRAPHS=whole")
    yield cuwake("cuwake, after a window", "CUWAKE_CAPTURE=nvtx:step", "CUWAKE_COUNT=20")
    if budget:
        yield cuwake("cuwake budget", f"CUWAKE_MAX_OVERHEAD={budget}")
    if previous:
        yield "cuwake previous", injected(previous.resolve(), f"CUWAKE_OUTPUT={FOLDER / 'cuwake previous'}")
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


@dataclasses.dataclass
class Contender:
    """One process. Its copies have the same name."""

    name: str
    line: Connection
    answers: dict[str, list] = dataclasses.field(default_factory=lambda: collections.defaultdict(list))
    has_failed: bool = False

    def ask(self, task):
        self.line.send(task)
        return self.line.recv()


def take_turns(everyone, workloads, rounds):
    # GPU-bound training empties PyTorch's cache, which would change the turns after it. It also varies far less.
    apart = [it for it in workloads if it == "GPU-bound training"]
    take_rounds(everyone, [*(it for it in workloads if it not in apart), "latencies", "usage"], rounds)
    take_rounds(everyone, apart, max(rounds // 8, 2))


def take_rounds(everyone, tasks, rounds):
    # The first turn loads kernels.
    for contender, task in itertools.product((it for it in everyone if not it.has_failed), tasks):
        contender.ask(task)
    for number, task in itertools.product(range(1, rounds + 1), tasks):
        running = [it for it in everyone if not it.has_failed]
        for contender in random.sample(running, len(running)):
            try:
                contender.answers[task].append(contender.ask(task))
            except (EOFError, ConnectionError):
                print(f"FAILED: {contender.name}, at {task} in round {number}; its figures are those until then")
                contender.has_failed = True


def median_of_each_round(series):
    return [statistics.median(turns) for turns in zip(*series)]


def added_time(copies, workload, untraced):
    percents = [[100 * (own / base - 1) for own, base in zip(it.answers[workload], untraced)] for it in copies]
    low, median, high = statistics.quantiles(itertools.chain(*percents))
    each = ", ".join(f"{it:.2f}" for it in sorted(map(statistics.median, percents)))
    return f"{median:.2f}% ({low:.1f} to {high:.1f})" + (f", each {each}" if len(copies) > 1 else "")


def mean_added_time(copies, workload, untraced):
    """Neighbouring rounds share a sample, so the 95% interval is over ten blocks of rounds."""
    own = [statistics.fmean(turns) for turns in zip(*(it.answers[workload] for it in copies))]
    blocks = [slice(len(own) * number // 10, len(own) * (number + 1) // 10) for number in range(10)]
    percents = [100 * (sum(own[it]) / sum(untraced[it]) - 1) for it in blocks]
    return f"{statistics.fmean(percents):.2f}% +- {2.262 * statistics.stdev(percents) / 10**0.5:.2f}"


def show_means(names, workload, everyone):
    copies = {name: [it for it in everyone if it.name == name] for name in names}
    untraced = [statistics.fmean(turns) for turns in zip(*(it.answers[workload] for it in copies["untraced"]))]
    for name in names:
        print(f"{workload}, {name}:", mean_added_time(copies[name], workload, untraced))
    for log in json.loads(execute(CUWAKE, "info", "--json", "--run=all", FOLDER / "cuwake budget").stdout)["logs"]:
        print(len(log["windows"]), "windows; the last:", log["windows"][-1].get("sampling"), log["troubles"])


def launches_and_usage(copies):
    latencies = sorted(each for it in copies for turn in it.answers["latencies"] for each in turn)
    drain_seconds = median_of_each_round([seconds for seconds, _ in it.answers["usage"]] for it in copies)
    resident = median_of_each_round([size for _, size in it.answers["usage"]] for it in copies)
    quarters = [resident[(len(resident) - 1) * quarter // 4] for quarter in range(5)]
    return [
        f"{latencies[len(latencies) * 999 // 1000] / 1e3:.1f} us",
        f"{drain_seconds[-1] - drain_seconds[0]:.2f} s" if copies[0].name.startswith("cuwake") else "",
        ", ".join(f"{it / 1e6:.0f}" for it in quarters) + f" MB; at most {max(resident) / 1e6:.0f}",
    ]


def show(names, workloads, everyone):
    copies = {name: [it for it in everyone if it.name == name] for name in names}
    untraced = {
        workload: median_of_each_round(it.answers[workload] for it in copies["untraced"]) for workload in workloads
    }
    print("untraced, a turn:", *(f"{it} {statistics.median(untraced[it]) * 1e3:.2f} ms;" for it in workloads))
    columns = ["Added time: median (quartiles)", *workloads, "launch p99.9", "drain CPU", "memory, by quarters"]
    print("|", " | ".join(columns), "|")
    for name in names:
        cells = [added_time(copies[name], workload, untraced[workload]) for workload in workloads]
        print("|", " | ".join([name, *cells, *launches_and_usage(copies[name])]), "|")
    for name in (name for name in names if name.startswith("cuwake")):
        for log in json.loads(execute(CUWAKE, "info", "--json", FOLDER / name).stdout)["logs"]:
            print(f"{name}:", "{records} records in {bytes} bytes, losses {losses}, troubles {troubles}".format(**log))
    for floor in (it for it in everyone if it.name.startswith("floor") and not it.has_failed):
        print(f"{floor.name}:", floor.ask("floor's bytes"), "bytes of records")


@contextlib.contextmanager
def started(prefixes, copies, storms):
    address, everyone = str(FOLDER / "referee"), []
    command = [sys.executable, PROGRAMS / "contender.py", address, storms]
    commands = [[*prefix, *command, name] for name, prefix in prefixes.items()] * copies
    with Listener(address, backlog=len(commands)) as listener:
        processes = [subprocess.Popen(it, stdout=subprocess.DEVNULL) for it in commands]
        try:
            while len(everyone) < len(processes):
                assert all(process.poll() is None for process in processes), "a contender has failed"
                if select.select([listener._listener._socket], [], [], 1)[0]:
                    line = listener.accept()
                    everyone.append(Contender(line.recv(), line))
            yield everyone
        finally:
            for process in processes:
                process.kill()
                process.wait()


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
    parser.add_argument("--previous", type=Path, metavar="LIBRARY", help="add another build of libcuwake.so")
    parser.add_argument("--budget", metavar="PERCENT", help='add the contender "cuwake budget"')
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, help="run just these workloads")
    parser.add_argument("--contenders", nargs="+", metavar="NAME", help='run just these, such as "cuwake standard"')
    parser.add_argument("--copies", type=int, default=1, help="run each in so many processes, and pool their turns")
    arguments = parser.parse_args()
    if arguments.rounds < 2 or arguments.copies < 1:
        parser.error("it takes at least two rounds and one copy")
    workloads = arguments.only or WORKLOADS
    if arguments.budget and (len(workloads) > 1 or arguments.rounds < 10):
        parser.error("--budget takes one workload, and at least ten rounds")
    prefixes = dict(contenders(arguments.floor, arguments.previous, arguments.budget))
    if unknown := [name for name in arguments.contenders or () if name not in prefixes]:
        parser.error(f"no such contender: {'; '.join(unknown)}. There are: {'; '.join(prefixes)}")
    prefixes = {name: prefixes[name] for name in ("untraced", *(arguments.contenders or prefixes))}
    storms = compiled(PROGRAMS / "storms.cu", "-O2", "-shared", "-Xcompiler=-fPIC")
    with started(prefixes, arguments.copies, storms) as everyone:
        if arguments.budget:
            task = {"GPU-bound training": "steady GPU-bound training"}.get(workloads[0], workloads[0])
            take_rounds(everyone, [task], arguments.rounds)
            show_means(prefixes, task, everyone)
        else:
            take_turns(everyone, workloads, arguments.rounds)
            show(prefixes, workloads, everyone)
    if not arguments.only:
        show_closing(storms)
    if failed := [it.name for it in everyone if it.has_failed]:
        sys.exit(f"These failed before the last round: {'; '.join(failed)}")


main()
