"""Trains a small tinygrad model twice: on an empty cache, then after restarting the daemon."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from uopd.client import Client
from uopd.settings import Settings
from uopd.user_daemon import find_program


def train(cache: str) -> None:
    command = [str(find_program("uopd")), "--listen=127.0.0.1:0", f"--cache_dir={cache}/cache"]
    log = Path(cache, "log")
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as daemon,
    ):
        try:
            assert daemon.stdout
            if not (ready := daemon.stdout.readline()):
                sys.exit(f"The daemon did not start:\n{log.read_text()}")
            address = ready.split()[-1]
            job = [sys.executable, "-m", "uopd", str(Path(__file__).with_name("train.py"))]
            environment = os.environ | {"UOPD_ADDRESS": address, "UOPD_STRICT": "1"}
            if status := subprocess.call(job, env=environment):
                sys.exit(status)
            stats = Client(Settings(addresses=(address,))).stats()
        finally:
            daemon.terminate()
    print(f"{stats['kernels_compiled']} kernels compiled, {stats['program_hits']} programs reused")


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        print("Cold: an empty cache", flush=True)
        train(cache)
        print("\nWarm: a new process and a restarted daemon", flush=True)
        train(cache)


if __name__ == "__main__":
    main()
