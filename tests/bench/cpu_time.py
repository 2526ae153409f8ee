"""The CPU time that other processes have used."""

import contextlib
import os
import time
from pathlib import Path


def cpu_seconds(pid):
    """Of all the process's threads, dead or alive, and not of its children."""
    return time.clock_gettime((~pid << 3) | 2)  # The clock that clock_getcpuclockid(3) gives.


def daemon_cpu_seconds(daemon):
    """With those of its compiler processes, dead or alive."""
    pid = daemon.process.pid
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = []
    for each in lists:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
            children += map(int, each.read_text().split())
    reaped = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    alive = sum(map(cpu_seconds, [pid, *children]))
    return alive + sum(map(int, reaped)) / os.sysconf("SC_CLK_TCK")
