"""The part that runs one job under one backend, checks it against eager's run, and times it.

Usage: python -m tests.gpu.check.job NAME BACKEND DEVICE

Such parts run side by side. They hold a lock shared until their first steps are done and exclusive
while they are timed, so a timed job has the machine to itself.
"""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tests.daemon_process import Daemon
from tests.gpu.check import record, workloads
from tests.gpu.check.record import Record

CHECKED_STEPS = 3
# Relative errors that bfloat16 explains: of a loss, and of a vector in the Euclidean norm.
LOSS_TOLERANCE, VECTOR_TOLERANCE = 0.02, 0.1
# A part that has not done its first steps by this share of its time makes way for the others.
FIRST_STEPS_SHARE = 0.88

Values = dict[str, list[float]]


def timed(work: Callable[[], Any], device: str) -> tuple[float, Any]:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    result = work()
    synchronize()
    return time.perf_counter() - start, result


def first_steps(step: workloads.Step, device: str) -> tuple[float, Values]:
    """The first step's seconds, and the values to compare: results, and the first gradients."""
    values: Values = {}

    def note_gradients(optimizer: Any, *_: Any) -> None:
        # Their elements are too sensitive to rounding in a deep network that is newly initialized.
        norms = [p.grad.float().norm() for p in optimizer.param_groups[0]["params"]]
        values["the norms of the gradients"] = torch.stack(norms).tolist()

    with register_optimizer_step_pre_hook(note_gradients):
        seconds, result = timed(step, device)
    for number in range(1, CHECKED_STEPS + 1):
        result = result if number == 1 else step()
        values[f"the result of step {number}"] = result.flatten()[:4096].float().tolist()
    return seconds, values


def compare(actual: Values, expected: Values) -> tuple[float, str]:
    """The worst relative error, and what is wrong if any is past its tolerance."""
    worst, wrong = 0.0, []
    for name, theirs in expected.items():
        error = math.dist(actual[name], theirs) / math.hypot(*theirs)
        error = math.inf if math.isnan(error) else error
        worst = max(worst, error)
        if error > (LOSS_TOLERANCE if len(theirs) == 1 else VECTOR_TOLERANCE):
            wrong.append(f"{name}: a relative error of {error:.2g} against eager")
    return worst, "; ".join(wrong)


def step_figures(step: workloads.Step, device: str) -> dict[str, float]:
    repeats = max(1, min(20, int(0.2 / timed(step, device)[0])))

    def batch() -> None:
        for _ in range(repeats):
            step()

    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    figures = {
        "step_ms": 1e3 * statistics.median(timed(batch, device)[0] for _ in range(3)) / repeats
    }
    return figures | (
        {"peak_mib": torch.cuda.max_memory_allocated() / 2**20} if device == "cuda" else {}
    )


def eagers_values(results: Record, name: str) -> Values | None:
    """Waits for the eager part. None if that ended without them."""
    eager = Record(results.folder, f"{name}-eager")
    while True:
        for event in eager.events():
            if "values" in event or "status" in event:
                return event.get("values")
        time.sleep(0.2)


@contextlib.contextmanager
def backend_of(backend: str) -> Iterator[workloads.Compiled]:
    if backend == "eager":
        yield lambda model: model
        return
    with contextlib.ExitStack() as stack:
        if backend == "uopd":
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            daemon = stack.enter_context(Daemon(folder, "--local_workers=0"))
            os.environ |= {"UOPD_ADDRESS": daemon.address, "UOPD_STRICT": "1"}
        yield lambda model: torch.compile(model, backend=backend, dynamic=False)


def run(results: Record, name: str, backend: str, device: str) -> str:
    """Records the figures as they come. Returns what is wrong."""

    def give_up(*_: Any) -> None:
        raise TimeoutError("its first steps, which compile, did not end in time")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, FIRST_STEPS_SHARE * float(os.environ[record.SECONDS]))
    with open(results.folder / "logs/timing.lock", "w") as lock, backend_of(backend) as compiled:
        fcntl.flock(lock, fcntl.LOCK_SH)
        torch.manual_seed(0)
        step = getattr(workloads, name)(compiled, device)
        seconds, values = first_steps(step, device)
        signal.setitimer(signal.ITIMER_REAL, 0)
        fcntl.flock(lock, fcntl.LOCK_UN)
        results.start(name, first_seconds=seconds)
        if backend == "eager":
            results.start(name, values=values)
        elif (expected := eagers_values(results, name)) is None:
            return "eager's run has no results to compare with"
        else:
            error, wrong = compare(values, expected)
            results.start(name, error=error)
            if wrong:
                return wrong
        fcntl.flock(lock, fcntl.LOCK_EX)
        results.start(name, **step_figures(step, device))
    return ""


def main(name: str, backend: str, device: str) -> None:
    results = Record.of_this_process()
    results.start(name)
    try:
        wrong = run(results, name, backend, device)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        wrong = f"{type(error).__name__}: {error}"[:2000]
    results.finish(name, "failed" if wrong else "passed", wrong)


if __name__ == "__main__":
    main(*sys.argv[1:])
