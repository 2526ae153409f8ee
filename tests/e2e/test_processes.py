"""python -m uopd, falling back, forks, restarts and the per-user daemon."""

import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.e2e.record_results import RECORDED
from uopd.client import Client
from uopd.settings import Settings

ADD = "from tinygrad import Tensor; print((Tensor([1, 2]) + 1).tolist())"


def test_a_script_sees_what_python_would_show_it(daemon, tmp_path):
    (tmp_path / "beside.py").write_text("")
    script = tmp_path / "my script.py"
    script.write_text(
        "import os, sys, beside\n"
        "os.environ['DEFAULT_FLOAT'] = 'half'\n"
        "from tinygrad import Device, Tensor\n"
        "print(__name__, sys.argv[1:], Tensor(1.0).clone().dtype, type(Device.default).__name__)\n"
        "sys.exit(7)\n"
    )
    command = [sys.executable, "-m", "uopd", script, "--help", "a b"]
    done = subprocess.run(
        command, env=daemon.environment(), capture_output=True, text=True, check=False
    )
    assert done.stdout == "__main__ ['--help', 'a b'] dtypes.half UopdDevice\n", done.stderr
    assert done.returncode == 7


def test_subprocesses_use_the_daemon_and_need_no_c_compiler(daemon, run_program):
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {ADD!r}], check=True)"
    assert run_program(code, daemon.environment(CC="false", CACHELEVEL="0")).stdout == "[2, 3]\n"


def test_without_a_daemon_it_fails_or_falls_back(daemon, run_program, tmp_path):
    address = f"unix:{tmp_path}/none"
    environment = daemon.environment(UOPD_ADDRESS=address, UOPD_RETRY_SECONDS="0")
    strict = run_program(ADD, environment, check=False)
    assert strict.returncode and f"no daemon answered at {address}" in strict.stderr

    environment |= {"UOPD_STRICT": "0", "CC": shutil.which("clang-19"), "CACHELEVEL": "0"}
    lenient = run_program(f"{ADD}; print(Tensor([1, 2]).sum().item())", environment)
    assert lenient.stdout == "[2, 3]\n3\n"
    assert lenient.stderr.count("no daemon answered") == 1


def test_another_tinygrad_release_is_refused_by_name(daemon, run_program, tmp_path):
    (tmp_path / "tinygrad").mkdir()
    (tmp_path / "tinygrad/__init__.py").touch()
    (tmp_path / "tinygrad-0.13.0.dist-info").mkdir()
    done = run_program("import tinygrad", daemon.environment(PYTHONPATH=str(tmp_path)), check=False)
    assert done.returncode and "tinygrad 0.13.0 is not supported" in done.stderr


def test_forked_children_compile_and_run(daemon, run_program):
    code = """
        import multiprocessing
        from tinygrad import Tensor

        shared = Tensor.arange(300_000).clone().realize()

        def total(step):
            return (shared % step).sum().item()

        assert total(2) == 150_000
        for steps in ([3, 4], [5, 6]):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map(total, steps) == [150_000 * (step - 1) for step in steps]
        assert total(10) == 1_350_000
    """
    assert run_program(code, daemon.environment()).stderr == ""


def test_a_fork_leaves_the_parents_session_alone(daemon, run_program):
    code = """
        import os, sys, uopd
        from tinygrad import Tensor

        x = (Tensor([1, 2]) + 1).realize()
        if not os.fork():
            try:
                x.tolist()
            except uopd.SessionLostError as error:
                print(error)
            sys.exit()
        assert os.wait()[1] == 0
        print((x * 2).tolist())
    """
    daemon.wait_for_worker()
    done = run_program(code, daemon.environment(UOPD_EXECUTE="worker"))
    assert done.stdout == "buffers on a worker cannot be used in the child of a fork\n[4, 6]\n"


def test_training_outlives_a_killed_daemon(own_daemon, pytestconfig):
    code = """if True:
        from tests.bench import jobs, tinygrad_jobs
        job = jobs.Job("mlp_train", jobs.SIZES["small"]["mlp_train"])
        step = tinygrad_jobs.Step(job, job.arrays())
        for _ in range(4):
            step()
            print(step.result(), flush=True)
            input()
    """
    with subprocess.Popen(
        [sys.executable, "-m", "uopd", "-c", code],
        env=own_daemon.environment(),
        cwd=pytestconfig.rootpath,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as training:
        losses = []
        # The second step is a new graph, so it needs the daemon back; replays need none.
        for before, after in ((True, True), (True, False), (False, False), (False, False)):
            losses.append(float(training.stdout.readline()))
            if before:
                own_daemon.stop(kill=True)
            print(file=training.stdin, flush=True)
            if after:
                own_daemon.start()
    assert training.returncode == 0
    assert losses == pytest.approx(json.loads(RECORDED.read_text())["mlp_train"], rel=1e-4)


def test_a_jit_that_was_captured_without_a_daemon_returns_to_it(own_daemon):
    code = """if True:
        import time
        from tinygrad import Tensor, TinyJit
        from uopd.tinygrad.jit_replay import PreparedCall
        step = TinyJit(lambda x: (x * 2).realize())
        def is_compiled_by_uopd():
            return any(isinstance(call, PreparedCall) for call in step.captured.uopd_calls)
        print([step(Tensor([i])).item() for i in range(4)], is_compiled_by_uopd(), flush=True)
        deadline = time.monotonic() + 120
        while not is_compiled_by_uopd() and time.monotonic() < deadline:
            assert step(Tensor([5])).item() == 10
            time.sleep(0.05)
        print(step(Tensor([7])).item(), is_compiled_by_uopd())
    """
    own_daemon.stop(kill=True)
    environment = own_daemon.environment(
        UOPD_STRICT="0", UOPD_RETRY_SECONDS="0", CC=shutil.which("clang-19"), CACHELEVEL="0"
    )
    command = [sys.executable, "-m", "uopd", "-c", code]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "[0, 2, 4, 6] False\n"
        own_daemon.start()
        assert job.stdout.read() == "14 True\n"


@pytest.fixture
def user_folders():
    """Short, as a Unix socket's path must be. Ends the daemon that the test's clients start."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(f"{folder}/uopd/daemon.sock") == 0:
                credentials = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                os.kill(struct.unpack("3i", credentials)[0], signal.SIGTERM)


def without_address(daemon, folder):
    return daemon.environment(UOPD_ADDRESS="", XDG_RUNTIME_DIR=folder, XDG_CACHE_HOME=folder)


def test_eight_processes_share_one_per_user_daemon(daemon, run_program, user_folders):
    code = "import uopd, tests.e2e.graphs as g; g.check_doubling(uopd.default_client(), 9)"
    environment = without_address(daemon, user_folders)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: run_program(code, environment), range(8)))
    stats = Client(Settings(addresses=(f"unix:{user_folders}/uopd/daemon.sock",))).stats()
    assert (stats["programs_compiled"], stats["program_hits"]) == (1, 7)


def test_a_socket_folder_that_others_can_write_is_refused(daemon, run_program, user_folders):
    (user_folders / "uopd").mkdir()
    (user_folders / "uopd").chmod(0o777)
    code = "import uopd; uopd.default_client().stats()"
    done = run_program(code, without_address(daemon, user_folders), check=False)
    assert done.returncode and "mode 700" in done.stderr
