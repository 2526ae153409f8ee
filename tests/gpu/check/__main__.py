"""Checks uopd's CUDA path on this machine, the most valuable parts first, within a time limit.

Exits with 1 unless every part that was chosen, Inductor's apart, ran to its end and passed.
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tests import process_state
from tests.gpu.check import sources
from tests.gpu.check.record import Record
from tests.gpu.check.runner import Part, Runner
from uopd.user_daemon import nvrtc_variables

ROOT = Path(__file__).resolve().parents[3]
KINDS = ("selftest", "tests", "opinfo", "architectures", "jobs", "candidates", "inductor")
JOBS = ("gpt2_train", "llama_train", "resnet50_train", "vit_train", "llama_one_token")
DEFAULT_SECONDS = 460
# Every Nth op and architecture is about what one process gets through within its limit.
OPINFO_STRIDE, ARCHITECTURE_STRIDE = 24, 6
# Inductor's five jobs together need about 50 GiB.
ROOM_FOR_ALL_JOBS = 70 << 30


def parse() -> argparse.Namespace:
    def names_among(choices: tuple[str, ...]) -> Any:
        def names(text: str) -> list[str]:
            if unknown := set(text.split(",")) - set(choices):
                raise argparse.ArgumentTypeError(f"{min(unknown)!r} is none of {','.join(choices)}")
            return text.split(",")

        return names

    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, help="a new or empty folder; by default gpu-check-DATE-TIME")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses, at small sizes")
    add("--seconds", type=int, default=DEFAULT_SECONDS, help="for all; each limit scales with it")
    add("--only", type=names_among(KINDS), default=KINDS, help=f"some of {','.join(KINDS)}")
    add("--jobs", type=names_among(JOBS), default=JOBS, help=f"some of {','.join(JOBS)}")
    options = parser.parse_args()
    if options.seconds <= 0:
        parser.error("--seconds must be above 0")
    folder = options.output = (
        options.output or Path(time.strftime("gpu-check-%F-%H%M%S"))
    ).resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            parser.error(f"{folder} is not empty")
    except OSError as error:
        parser.error(f"cannot use {folder} for the results: {error.strerror}")
    return options


def module(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"tests.gpu.check.{name}", *arguments]


def agreement_parts(options: argparse.Namespace) -> Iterator[Part]:
    """The tests and the samples. More cores take larger samples."""
    device, cores = options.device, min(len(os.sched_getaffinity(0)), 12)
    quarter, half = max(cores // 4, 1), max(cores // 2, 1)
    if "tests" in options.only:
        for i in range(1, quarter + 1):
            yield Part(f"tests-{i}", module("cuda_tests", device, f"{i}/{quarter}"), resumes=True)
    samples = {
        "opinfo": (half, OPINFO_STRIDE, "--pytorch=ops", "--samples=2"),
        "architectures": (quarter, ARCHITECTURE_STRIDE, "--pytorch=architectures"),
    }
    for kind, (count, stride, *flags) in samples.items():
        for i in range(1, count + 1 if kind in options.only else 0):
            every = stride if device == "cuda" else 3 * stride
            command = module("samples", *flags, f"--device={device}", f"--part={i}/{every}")
            yield Part(f"{kind}-{i}", command)


def stages(options: argparse.Namespace, memory: int) -> Iterator[tuple[list[Part], float]]:
    """Parts that run side by side, and their time limit within the default total."""
    device = options.device

    def job(name: str, backend: str) -> Part:
        command = module("job", name, backend, device)
        return Part(f"{name}-{backend}", command, required=backend != "inductor")

    if "selftest" in options.only:
        yield [Part("selftest", module("selftest", device))], 45
    yield list(agreement_parts(options)), 140
    backends = ["eager"] * ("inductor" in options.only)
    backends = ["uopd", "eager"] if "jobs" in options.only else backends
    for name in options.jobs:
        yield [job(name, backend) for backend in backends], 75
    if "candidates" in options.only:
        yield [Part("candidates", module("candidates", device), resumes=True)], 90
    if "inductor" in options.only:
        peers = [job(name, "inductor") for name in options.jobs]
        for group in [peers] if memory >= ROOM_FOR_ALL_JOBS else [[peer] for peer in peers]:
            yield group, 200


def job_table(options: argparse.Namespace) -> str:
    rows = [("job", "backend", "first step, s", "step, ms", "peak, MiB", "error", "outcome")]
    formats = {"first_seconds": ".1f", "step_ms": ".2f", "peak_mib": ".0f", "error": ".0e"}
    for name in options.jobs:
        for backend in ("eager", "uopd", "inductor"):
            results = Record(options.output, f"{name}-{backend}")
            if events := results.events():
                case = results.cases().get(name, {})
                figures = [
                    format(case[key], f) if key in case else "" for key, f in formats.items()
                ]
                rows.append((name, backend, *figures, events[-1]["status"]))
    return table_of(rows)


def candidate_table(options: argparse.Namespace) -> str:
    rows = [("graph", "default, ms", "Hopper's, ms", "outcome")]
    for name, case in Record(options.output, "candidates").cases().items():
        if "default_ms" in case:
            times = (f"{sum(case[key]):.3f}" for key in ("default_ms", "candidate_ms"))
            rows.append((name, *times, case["outcome"]))
    return table_of(rows)


def table_of(rows: Sequence[Sequence[str]]) -> str:
    """Empty if there is only the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n" + "\n".join(lines) if len(rows) > 1 else ""


def main() -> int:
    options = parse()
    process_state.reset()
    os.chdir(ROOT)
    os.environ |= nvrtc_variables() | {"HF_HUB_OFFLINE": "1"}
    start, scale = time.monotonic(), options.seconds / DEFAULT_SECONDS
    # The last seconds are for the source of whatever fails last.
    runner = Runner(options.output, options.seconds - 10 * scale)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: runner.interrupt())

    runner.run([Part("machine", module("machine", options.device))], 60 * scale)
    if not runner.unsuccessful:
        machine = Record(options.output, "machine").cases()["machine"]
        for parts, seconds in stages(options, machine["memory"]):
            if parts:
                runner.run(parts, seconds * scale)
                sources.write(
                    options.output,
                    machine["target"],
                    min(10 * scale, start + options.seconds - time.monotonic()),
                )
        for table in filter(None, (job_table(options), candidate_table(options))):
            runner.say(table)
        sources.write(options.output, machine["target"], start + options.seconds - time.monotonic())
    if runner.peers_without_result:
        runner.say(f"\nNo figures, for the causes above: {', '.join(runner.peers_without_result)}")
    verdict = f"NOT PASSED: {', '.join(runner.unsuccessful)}" if runner.unsuccessful else "Passed"
    where = "" if options.device == "cuda" else " (a rehearsal on the CPU)"
    runner.say(f"\n{verdict}{where}, in {time.monotonic() - start:.0f} s. See {options.output}")
    return 1 if runner.unsuccessful else 0


if __name__ == "__main__":
    sys.exit(main())
