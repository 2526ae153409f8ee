"""UOPD_EXECUTE=worker."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.graphs import doubling
from uopd import GraphError, SessionLostError, UopdError


def test_the_tinygrad_tests_pass_on_the_worker(daemon, pytestconfig):
    names = ("jobs", "tinygrad", "tinyjit_inputs")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "--execute=worker", *files],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("execute,executions", [("local", 0), ("worker", 1)])
def test_programs_run_where_they_were_asked_to(daemon, run_program, execute, executions):
    daemon.wait_for_worker()
    before = daemon.stats()["executions"]
    code = "from tinygrad import Tensor; print((Tensor([1, 2]) + Tensor([3, 4])).tolist())"
    assert run_program(code, daemon.environment(UOPD_EXECUTE=execute)).stdout == "[4, 6]\n"
    assert daemon.stats()["executions"] == before + executions


def test_a_buffer_of_the_wrong_size_harms_nothing(daemon):
    daemon.wait_for_worker()
    client = daemon.client()
    session = client.open_session()
    program = client.compile_for(session, doubling(4))
    x, result = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    places = [session.allocate(16), session.allocate(16)]
    session.upload(places[1], x.data)
    with pytest.raises(GraphError, match="12 bytes"):
        program.run([session.allocate(12), places[1]], [12, 16])
    program.run(places, [16, 16])
    session.download(places[0], result.data)
    session.close()
    assert result.tolist() == [0, 2, 4, 6]


def test_a_missing_device_is_named(daemon):
    with pytest.raises(UopdError, match="opencl"):
        daemon.client(device="opencl").open_session()


def test_a_restart_loses_the_session_and_says_so(own_daemon):
    own_daemon.wait_for_worker()
    session = own_daemon.client().open_session()
    place = session.allocate(4)
    session.upload(place, memoryview(b"data"))
    own_daemon.stop(kill=True)
    own_daemon.start()
    with pytest.raises(SessionLostError):
        session.download(place, memoryview(bytearray(4)))
