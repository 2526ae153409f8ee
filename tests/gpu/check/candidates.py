"""The part that checks and times Hopper's emitters against the defaults.

Usage: python -m tests.gpu.check.candidates DEVICE
"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.gpu.check.record import Record
from tests.gpu.hopper_graphs import FULL_SIZE
from uopd.device import Device
from uopd.user_daemon import find_program
from uopd.v1.graph_pb2 import Graph

RUNS = 9
TOLERANCE = 0.02  # Of an output's largest value.
_NAN = 0xFFFF


class Outcome(NamedTuple):
    outputs: list[np.ndarray]
    milliseconds: list[float]  # Of each launch.
    repeats: bool  # A later run gave the first one's bits.


def program_of(graph: Path, target: str, *flags: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program")
        command = [find_program("uop"), "source", str(graph), f"--target={target}", *flags]
        subprocess.run([*command, f"--output={program}"], stdout=subprocess.DEVNULL, check=True)
        return program.read_bytes()


def measure(device: Device, serialized: bytes) -> Outcome:
    """Runs a program of bfloat16 tensors, on inputs that depend only on their sizes."""
    program, rng = device.load(serialized), np.random.default_rng(0)
    places = [device.allocate(each.bytes) for each in program.parameters]
    pairs = list(zip(places, program.parameters, strict=True))
    for place, each in pairs:
        if each.written:
            bits = np.full(each.bytes // 2, _NAN, np.uint16)
        else:
            bits = rng.standard_normal(each.bytes // 2, np.float32).view(np.uint16)[1::2].copy()
        device.upload(place, bits.data.cast("B"))

    def outputs() -> list[np.ndarray]:
        arrays = []
        for place, each in pairs:
            if each.written:
                arrays.append(np.empty(each.bytes // 2, np.uint16))
                device.download(place, arrays[-1].data.cast("B"))
        return arrays

    addresses = [place.buffer.address for place in places]
    call = program.loaded.bind(addresses, [each.bytes for each in program.parameters])
    call.run()
    first = outputs()
    times = zip(*(call.profile() for _ in range(RUNS)), strict=True)
    return Outcome(
        [(bits.astype(np.uint32) << 16).view(np.float32) for bits in first],
        [1e3 * statistics.median(seconds) for seconds in times],
        all(map(np.array_equal, first, outputs())),
    )


def check(results: Record, device: Device, name: str, emitter: str, graph: Graph) -> None:
    results.start(name)
    results.graphs.mkdir(parents=True, exist_ok=True)
    (path := results.graphs / "graph.pb").write_bytes(graph.SerializeToString())
    default = measure(device, program_of(path, device.target))
    candidate = measure(device, program_of(path, device.target, f"--emitter={emitter}"))
    pairs = zip(candidate.outputs, default.outputs, strict=True)
    error = float(np.max([np.abs(x - y).max() / np.abs(y).max() for x, y in pairs]))
    fault = "" if candidate.repeats else "its results change from run to run"
    if not error <= TOLERANCE:
        fault = f"it differs from the default by {error:.3g} of the largest value"
    times = {"default_ms": default.milliseconds, "candidate_ms": candidate.milliseconds}
    results.finish(name, "failed" if fault else "passed", fault, **times)


def run(
    results: Record, device_name: str, cases: Mapping[str, tuple[str, Callable[[], Graph]]]
) -> None:
    """An error ends the process, since it may have spoilt the GPU. A new one takes the rest."""
    device = Device(device_name) if device_name == "cuda" else None
    if device is None or device.target.partition("-")[0] != "sm_90":
        results.finish("all", "skipped", "needs a GPU of compute capability 9.0")
        return
    for name, (emitter, build) in cases.items():
        if name not in results.cases():
            check(results, device, name, emitter, build())


if __name__ == "__main__":
    run(Record.of_this_process(), sys.argv[1], FULL_SIZE)
