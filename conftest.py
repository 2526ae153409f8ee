import os

import pytest

from tests import process_state
from tests.daemon_process import Daemon
from uopd.user_daemon import nvrtc_variables


def pytest_addoption(parser):
    parser.addoption(
        "--execute", choices=("local", "worker"), help="UOPD_EXECUTE for the tests' own programs"
    )


def pytest_configure(config):
    process_state.reset()
    if execute := config.getoption("--execute"):
        os.environ["UOPD_EXECUTE"] = execute


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """A real daemon with one worker, which this process and its children use, strictly."""
    os.environ |= nvrtc_variables()
    with (
        Daemon(tmp_path_factory.mktemp("daemon")) as running,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("UOPD_ADDRESS", running.address)
        patch.setenv("UOPD_STRICT", "1")
        yield running
