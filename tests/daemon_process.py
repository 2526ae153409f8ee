"""A real daemon on loopback, for tests and benchmarks."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

from uopd.client import Client
from uopd.settings import Settings
from uopd.user_daemon import find_program


class Daemon:
    """Keeps its cache and log in `folder`, and its address across restarts.

    It verifies every stage of every compile, unless a benchmark turns that off.
    """

    def __init__(self, folder, *flags, verify=True):
        self.folder = Path(folder)
        self.flags = ("--verify", *flags) if verify else flags
        self.address = "127.0.0.1:0"
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        place = [f"--listen={self.address}", f"--cache_dir={self.folder / 'cache'}"]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                [find_program("uopd"), *place, *self.flags],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        line = self.process.stdout.readline()
        if not line.startswith("listening on "):
            self.stop()
            raise RuntimeError(f"the daemon did not start:\n{(self.folder / 'log').read_text()}")
        self.address = line.split()[-1]

    def stop(self, kill=False):
        if self.process.poll() is None:
            self.process.kill() if kill else self.process.terminate()
        self.process.wait()
        self.process.stdout.close()

    def restart(self):
        self.stop()
        self.start()

    def client(self, **settings):
        return Client(Settings(addresses=(self.address,), **settings))

    def stats(self):
        return self.client().stats()

    def wait_for_worker(self):
        deadline = time.monotonic() + 60
        while not self.stats()["workers"]:
            if time.monotonic() > deadline:
                raise TimeoutError("no worker attached")
            time.sleep(0.02)

    @contextlib.contextmanager
    def worker(self, *flags, environment):
        """Runs a worker, for a daemon that has no other."""
        command = [find_program("uopd-worker"), f"--daemon={self.address}", *flags]
        with subprocess.Popen(command, env=environment) as process:
            try:
                self.wait_for_worker()
                yield
            finally:
                process.terminate()

    def environment(self, **variables):
        """For a client process that uses this daemon, strictly."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("UOPD_")}
        return inherited | {"UOPD_ADDRESS": self.address, "UOPD_STRICT": "1"} | variables
