import subprocess
import sys
import textwrap

import pytest

import uopd
from tests.daemon_process import Daemon


@pytest.fixture(scope="session")
def through_uopd(daemon):
    """This process's tinygrad uses the daemon, locally or as pytest's --execute says."""
    daemon.wait_for_worker()
    uopd.enable_tinygrad()
    return daemon


@pytest.fixture
def own_daemon(tmp_path):
    """One with an empty cache, which the test may restart."""
    with Daemon(tmp_path / "daemon") as running:
        yield running


@pytest.fixture
def run_program(pytestconfig):
    """Runs code as `python -m uopd` does."""

    def run(code, environment, check=True):
        done = subprocess.run(
            [sys.executable, "-m", "uopd", "-c", textwrap.dedent(code)],
            env=environment,
            cwd=pytestconfig.rootpath,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    return run
