"""The processes of a cluster, with what a test needs to watch and to hurt them."""

import contextlib
import os
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

from tests.faults.graphs import sums
from tests.faults.rpc import Stub
from uopd.user_daemon import find_program


def eventually(condition, seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def status_field(pid, name):
    """A field of /proc/PID/status, or None once the process is gone."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith(f"{name}:"):
                return line.split()[1]
    return None


def is_running(pid):
    return status_field(pid, "State") not in (None, "Z", "X")


def children(parent, name):
    pids = [int(path.name) for path in Path("/proc").glob("[0-9]*")]
    ours = [pid for pid in pids if status_field(pid, "PPid") == str(parent)]
    return [pid for pid in ours if status_field(pid, "Name") == name and is_running(pid)]


def run(program, *arguments):
    command = [find_program(program), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


class Process:
    def __init__(self, folder):
        self.folder = folder
        self.process = None
        folder.mkdir(exist_ok=True)

    def spawn(self, *command, **options):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, **options
            )

    @property
    def pid(self):
        return self.process.pid

    def log(self):
        return (self.folder / "log").read_text()

    def send(self, number):
        self.process.send_signal(number)

    def wait(self):
        code = self.process.wait(timeout=60)
        self.process.stdout.close()
        return code

    def stop(self):
        self.send(signal.SIGTERM)
        return self.wait()

    def kill(self):
        if self.process is not None:
            self.send(signal.SIGKILL)
            self.wait()


class Daemon(Process):
    """Has no local worker, one compiler and the cluster's secret, unless the flags say otherwise."""

    def __init__(self, *flags, folder, address="127.0.0.1:0"):
        super().__init__(folder)
        (folder / "secret").write_text("the secret of the tests' cluster")
        secret = f"--cluster_secret_file={folder / 'secret'}"
        self.flags = ["--local_workers=0", "--compile_jobs=1", "--verify", secret, *flags]
        self.address = address
        self.cache = folder / "cache"
        self._frozen = []

    def launch(self):
        place = [f"--listen={self.address}", f"--cache_dir={self.cache}"]
        self.spawn(find_program("uopd"), *place, *self.flags)

    def start(self):
        self.launch()
        self.address = self.announced("listening")
        self.stub = Stub(self.address)

    def announced(self, what):
        line = self.process.stdout.readline()
        assert line.startswith(f"{what} on "), self.log()
        return line.split()[-1]

    def stat(self, name):
        return self.stub.stats()[name]

    def children(self, name):
        return children(self.pid, name)

    def freeze_compiler(self):
        """Makes the next compile hang until `thaw`, however fast the compiler is.

        Compiles of other connections pass it, in the express compiler.
        """
        (pid,) = eventually(lambda: self.children("uopd-compiler"))
        self._freeze(pid)
        return pid

    def freeze_all_compilers(self):
        """Makes every connection's compiles hang. Compiles two programs, to start the express one."""
        self.freeze_compiler()
        stubs = [Stub(self.address) for _ in range(2)]
        calls = [stub.begin("Compile", graph=sums(-1 - i)) for i, stub in enumerate(stubs)]
        eventually(lambda: any(call.done() for call in calls))
        self.thaw()
        for call in calls:
            call.result()
        for pid in self.children("uopd-compiler"):
            self._freeze(pid)

    def _freeze(self, pid):
        self._frozen.append(os.pidfd_open(pid))
        os.kill(pid, signal.SIGSTOP)

    def thaw(self, number=signal.SIGCONT):
        while self._frozen:
            process = self._frozen.pop()
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(process, number)
            os.close(process)

    def kill(self):
        super().kill()
        self.thaw(signal.SIGKILL)


class Worker(Process):
    def __init__(self, daemon, *flags, folder):
        super().__init__(folder)
        self.flags = [f"--daemon={daemon.address}", "--threads=1", *flags]

    def start(self):
        self.spawn(find_program("uopd-worker"), *self.flags)


class Client(Process):
    """A process that asks for one program. With `on_worker`, it also runs it there."""

    def __init__(self, daemon, graph, folder, on_worker=False):
        super().__init__(folder)
        self.command = ["run", "--random", "--execute=worker"] if on_worker else ["compile"]
        self.address = daemon.address
        (folder / "graph").write_bytes(graph.SerializeToString())

    def start(self):
        words = [*self.command, self.folder / "graph", f"--address={self.address}"]
        self.spawn(find_program("uop"), *words)


class Redis(Process):
    def __init__(self, *flags, folder):
        super().__init__(folder)
        self.flags = flags
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.flag = f"--shared_cache=redis://127.0.0.1:{self.port}"

    def start(self):
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self.folder]
        self.spawn("redis-server", *place, "--save", "", "--logfile", "log", *self.flags)
        eventually(lambda: "Ready to accept" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()

    def command(self, *words):
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(self.port), *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()


def scrape(address):
    """The samples on a metrics page, by name and labels."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}/metrics") as page:
        lines = [line for line in page.read().decode().splitlines() if not line.startswith("#")]
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}
