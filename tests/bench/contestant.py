"""One job on one framework, in a process of its own that takes orders through a pipe."""

import importlib
import os
import shutil
import socket
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

# The module with the jobs, and the options of its Step.
FRAMEWORKS = {
    "uopd": ("tinygrad_jobs", {}),
    "worker": ("tinygrad_jobs", {}),
    "tinygrad": ("tinygrad_jobs", {}),
    "eager": ("torch_jobs", {}),
    "inductor": ("torch_jobs", {"backend": "inductor"}),
    "backend": ("torch_jobs", {"backend": "uopd"}),
    "xla": ("jax_jobs", {}),
}
OURS = ("uopd", "worker", "backend")


def peak_bytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def peer_environment(caches):
    """Has every framework use the CPU, and keep what it compiles under `caches`."""
    ours = ("UOPD_", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)} | {
        "DEV": "CPU",
        "CC": shutil.which("clang-19") or "clang",
        "CACHEDB": f"{caches}/tinygrad.db",
        "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": f"{caches}/jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


class Contestant:
    """Starts the process, which imports its framework and loads the job's weights."""

    def __init__(self, framework, job, environment):
        self._name = f"{job.name} on {framework}"
        ours, theirs = socket.socketpair()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(theirs.fileno())],
            env=environment,
            cwd=Path(__file__).parents[2],
            pass_fds=[theirs.fileno()],
        )
        theirs.close()
        self._pipe = Connection(ours.detach())
        self._ask(framework, job)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._pipe.close()
        self._process.wait()

    def step(self):
        """Runs one, and returns its seconds and its result."""
        return self._ask("step", None)

    def steps(self, seconds):
        """Runs for about that long, and returns the seconds of each step."""
        return self._ask("steps", seconds)

    def peak_bytes(self):
        return peak_bytes(self._process.pid)

    def _ask(self, *order):
        try:
            self._pipe.send(order)
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            raise RuntimeError(f"{self._name} exited with status {self._process.wait()}") from None


def timed(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def time_for(step, seconds):
    times, end = [timed(step)], time.perf_counter() + seconds
    while time.perf_counter() + times[-1] < end:
        times.append(timed(step))
    return times


def serve(pipe):
    framework, job = pipe.recv()
    if framework in ("uopd", "worker"):
        import uopd

        uopd.enable_tinygrad()
    module, options = FRAMEWORKS[framework]
    step = importlib.import_module(f"tests.bench.{module}").Step(job, job.arrays(), **options)
    pipe.send(None)
    while True:
        try:
            order, seconds = pipe.recv()
        except EOFError:
            return
        pipe.send((timed(step), step.result()) if order == "step" else time_for(step, seconds))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
