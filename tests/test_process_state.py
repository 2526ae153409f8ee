"""A test's children start in the same state, however the suite was started."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest


def test_a_child_inherits_nothing_unusual():
    script = "cat; cat /proc/self/status"
    output = subprocess.check_output(["sh", "-c", script], text=True, timeout=60)
    assert output.startswith("Name:")
    status = dict(line.split(":\t", 1) for line in output.splitlines() if ":\t" in line)
    ignored = int(status["SigIgn"], 16)
    assert [each for each in signal.valid_signals() if ignored >> (each - 1) & 1] == []
    assert int(status["SigBlk"], 16) == 0 and signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()
    assert status["Umask"] == "0022"
    assert not {"UOPD_TARGET", "UOPD_THREADS", "DEBUG"} & set(os.environ)


@pytest.mark.parametrize("capture", ["fd", "no"])
def test_the_same_holds_after_a_careless_start(pytestconfig, capture):
    start = """
import os, signal, sys
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM, signal.SIGCHLD):
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
os.umask(0)
os.execv(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]])
"""
    test = f"{Path(__file__)}::{test_a_child_inherits_nothing_unusual.__name__}"
    done = subprocess.run(
        [sys.executable, "-c", start, f"--capture={capture}", "-p", "no:cacheprovider", test],
        env=os.environ | {"UOPD_TARGET": "x86-64", "UOPD_THREADS": "many", "DEBUG": "2"},
        cwd=pytestconfig.rootpath,
        input="typed ahead\n",
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout
