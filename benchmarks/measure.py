"""Time an implementation in a process of its own."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil

Clock = Callable[[], AbstractContextManager[None]]
"""An implementation puts the work that counts inside `with clock():`, and returns its answer."""

LONG_TRIAL = 20
"""A trial that takes more seconds than this is not repeated."""


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    """Of the whole machine, so that servers and clusters count."""
    peak_mb: float
    answer: Any
    finished: bool = True


def measure(
    implementation: Callable[..., Any],
    *arguments: Any,
    repeats: int,
    servers: Sequence[int] = (),
    timeout_seconds: float = 3600,
) -> Timing:
    """Return the median of the trials. One whose timed work passes `timeout_seconds` seconds is stopped."""
    trials = [_run_trial(implementation, arguments, servers, timeout_seconds)]
    while len(trials) < repeats and trials[0].finished and trials[0].wall < LONG_TRIAL:
        trials.append(_run_trial(implementation, arguments, servers, timeout_seconds))
    medians = (statistics.median(getattr(each, name) for each in trials) for name in ("wall", "cpu", "peak_mb"))
    return Timing(*medians, trials[-1].answer, trials[-1].finished)


def measure_in_process(work: Callable[[], Any]) -> Timing:
    """Time one trial in this process, as a Spark session needs. Memory is that of its processes at the end."""
    started, busy = time.perf_counter(), _get_cpu_seconds()
    answer = work()
    return Timing(
        time.perf_counter() - started, _get_cpu_seconds() - busy, _get_resident_mb([psutil.Process()]), answer
    )


def _run_trial(
    implementation: Callable[..., Any], arguments: Any, servers: Sequence[int], timeout_seconds: float
) -> Timing:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run_implementation, args=(theirs, implementation, arguments))
    process.start()
    theirs.close()
    ours.recv()
    started, busy, peak = time.perf_counter(), _get_cpu_seconds(), 0.0
    family = [psutil.Process(pid) for pid in (process.pid, *servers)]
    while not ours.poll(0.05):
        peak = max(peak, _get_resident_mb(family))
        if time.perf_counter() - started > timeout_seconds:
            for each in [*family[0].children(recursive=True), family[0]]:
                each.kill()
            return Timing(timeout_seconds, _get_cpu_seconds() - busy, peak, None, finished=False)
    wall, cpu = ours.recv()
    peak = max(peak, _get_resident_mb(family))
    answer = ours.recv()
    process.join()
    return Timing(wall, cpu, peak, answer)


def _run_implementation(pipe: Connection, implementation: Callable[..., Any], arguments: Any) -> None:
    @contextmanager
    def clock() -> Iterator[None]:
        pipe.send("started")
        started, busy = time.perf_counter(), _get_cpu_seconds()
        yield
        pipe.send((time.perf_counter() - started, _get_cpu_seconds() - busy))

    pipe.send(implementation(clock, *arguments))


def _get_cpu_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.system)


def _get_resident_mb(roots: Sequence[psutil.Process]) -> float:
    total = 0
    for root in roots:
        with suppress(psutil.Error):
            total += sum(each.memory_info().rss for each in [root, *root.children(recursive=True)])
    return total / 2**20
