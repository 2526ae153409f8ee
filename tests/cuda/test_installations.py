"""The daemon finds an NVRTC that suits the client's driver, and a worker knows its GPU's memory."""

import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.cuda import emulator
from tests.daemon_process import Daemon
from uopd.errors import UopdError
from uopd.user_daemon import nvrtc_folders

ROOT = Path(__file__).parents[2]
COMPILE = """
import uopd
from uopd.device import Device
from uopd.graph import GraphBuilder
from uopd.v1.graph_pb2 import FLOAT32
g, device = GraphBuilder(), Device("cuda")
graph = g.build(g.assign(g.parameter(FLOAT32, [8]), g.constant(1, FLOAT32)))
print(uopd.default_client().compile_on(device, graph).loaded.target)
"""
PRODUCT = """
from tests.cuda.suites.library_runtime import np, product_job
job, expected = product_job()
assert np.array_equal(job.run(), expected)
"""


def python(code, environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=environment, cwd=ROOT, capture_output=True, text=True, check=False
    )


def install_nvrtc(folder, major, minor, with_builtins=True):
    folder.mkdir(parents=True)
    (folder / f"libnvrtc.so.{major}").symlink_to(emulator.LIBRARY)
    if with_builtins:
        (folder / f"libnvrtc-builtins.so.{major}.{minor}").symlink_to(emulator.LIBRARY)


@pytest.fixture
def no_library_path(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


def test_a_driver_for_cuda_12_waits_for_an_nvrtc_12(tmp_path, monkeypatch, no_library_path):
    monkeypatch.setenv("CUDA_EMULATOR_NVRTC_VERSION", "12060")
    install_nvrtc(tmp_path / "nvrtc/a", 13, 0)
    driver = emulator.environment(tmp_path) | {"CUDA_EMULATOR_DRIVER_VERSION": "12040"}
    with Daemon(tmp_path, f"--nvrtc_dir={tmp_path / 'nvrtc'}", "--local_workers=0") as daemon:
        environment = daemon.environment(**driver)
        assert "needs NVRTC 12, since" in python(COMPILE, environment).stderr
        install_nvrtc(tmp_path / "nvrtc/b", 12, 6, with_builtins=False)
        assert "libnvrtc-builtins.so.12.6" in python(COMPILE, environment).stderr
        (tmp_path / "nvrtc/b/libnvrtc-builtins.so.12.6").symlink_to(emulator.LIBRARY)
        assert python(COMPILE, environment).stdout == "sm_90-cuda12\n"
        assert (
            python(COMPILE, environment | {"UOPD_TARGET": "compute_90"}).stdout
            == "compute_90-cuda12\n"
        )
        # This driver loads that NVRTC's cubins, but would not read its PTX.
        declined = python(PRODUCT, environment | {"CUDA_EMULATOR_LIBRARY_FAULT": "declines"})
        assert declined.returncode == 0 and "without cuBLASLt" in declined.stderr, declined.stderr
        refused = python(COMPILE, environment | {"CUDA_EMULATOR_GPUS": "sm_120"})
        assert "does not know this architecture" in refused.stderr


@pytest.mark.skipif(not nvrtc_folders(), reason="needs NVRTC, which PyTorch's CUDA build brings")
def test_the_per_user_daemon_uses_the_nvrtc_of_a_later_client(no_library_path):
    start = (
        "import uopd, uopd.user_daemon as d; d.nvrtc_folders = list; uopd.default_client().stats()"
    )
    later = COMPILE.replace(', Device("cuda")', ", None").replace(
        "print(uopd.default_client().compile_on(device, graph).loaded.target)",
        "c = uopd.default_client(); c._compile(c._request(graph, False, 'sm_90'), graph)",
    )
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("UOPD_")}
        environment |= {"XDG_RUNTIME_DIR": folder, "XDG_CACHE_HOME": folder}
        assert python(start, environment).returncode == 0
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(f"{folder}/uopd/daemon.sock")
            pid, _, _ = struct.unpack(
                "3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
        try:
            done = python(later, environment)
            assert done.returncode == 0, done.stderr
        finally:
            os.kill(pid, signal.SIGKILL)


def test_a_gpu_workers_default_limit_is_its_memory(tmp_path):
    environment = os.environ | emulator.environment(tmp_path, f"sm_86:no_pools:memory={64 << 20}")
    with (
        Daemon(tmp_path, "--local_workers=0") as daemon,
        daemon.worker("--device=cuda", environment=environment),
    ):
        session = daemon.client(device="cuda").open_session()
        with pytest.raises(UopdError, match=rf"{64 << 20}.*--memory_limit"):
            session.upload(session.allocate(65 << 20), memoryview(b"1"))
