"""The OpenCL device, run for real: on PoCL unless the machine has a GPU."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.graphs import doubling
from tests.faults.processes import Worker, eventually
from uopd.errors import SessionLostError, UopdError
from uopd.user_daemon import find_program

MATMUL = "examples/graphs/matmul.textproto"

TRAINING = """
import json, sys, uopd
uopd.enable_tinygrad()
from tests.bench.jobs import SIZES, Job
from tests.bench.reference import disagreement
from tests.bench.tinygrad_jobs import Step
from tests.e2e.record_results import RECORDED, STEPS
name = sys.argv[1]
job = Job(name, SIZES["small"][name])
step, results = Step(job, job.arrays()), []
for _ in range(STEPS):
    step()
    results.append(step.result())
sys.exit(disagreement(results, json.loads(RECORDED.read_text())[name], job.trains))
"""


def uop(*words):
    done = subprocess.run(
        [find_program("uop"), *words], capture_output=True, text=True, timeout=900, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def opencl_workers():
    return [w for w in json.loads(uop("workers", "--json")) if w["device"] == "opencl"]


@contextmanager
def opencl_worker(daemon, folder):
    worker = Worker(daemon, "--device=opencl:0", f"--binary_cache={folder}/built", folder=folder)
    worker.start()
    try:
        eventually(opencl_workers)
        yield
    finally:
        worker.stop()
        eventually(lambda: not opencl_workers())


def test_every_kind_of_kernel_agrees_with_the_cpu(daemon):
    rows = json.loads(uop("selftest", "--device=opencl", "--size=96", "--json"))
    assert len(rows) >= 15
    assert {row["result"] for row in rows} == {"ok"}


def test_a_worker_keeps_what_it_builds_and_rebuilds_what_is_damaged(daemon, tmp_path, request):
    run = ["run", str(request.config.rootpath / MATMUL), "--random"]
    expected = uop(*run)  # The inputs have so few bits that the sums are exact.

    def files_after_a_run():
        with opencl_worker(daemon, tmp_path):
            assert uop(*run, "--device=opencl", "--execute=worker") == expected
        return {path: path.stat().st_ino for path in (tmp_path / "built").iterdir()}

    built = files_after_a_run()
    assert built and files_after_a_run() == built
    damaged = {path: path.read_bytes()[:-100] for path in built}
    for path, contents in damaged.items():
        path.write_bytes(contents)
    assert all(path.read_bytes() != damaged[path] for path in files_after_a_run())


@pytest.mark.parametrize("name", os.environ.get("UOPD_TEST_JOBS", "mlp_train").split())
def test_tinygrad_gets_its_own_results_from_an_opencl_worker(daemon, tmp_path, request, name):
    before = daemon.stats()["executions"]
    with opencl_worker(daemon, tmp_path):
        subprocess.run(
            [sys.executable, "-c", TRAINING, name],
            env=os.environ | {"UOPD_DEVICE": "opencl", "UOPD_EXECUTE": "worker"},
            cwd=request.config.rootpath,
            check=True,
        )
    assert daemon.stats()["executions"] > before


@pytest.fixture(scope="module")
def failing_layer(tmp_path_factory):
    layer = tmp_path_factory.mktemp("layer") / "layer.so"
    source = Path(__file__).with_name("failing_layer.cc")
    subprocess.run(["clang++-19", "-shared", "-fPIC", source, "-o", layer], check=True)
    return layer


def test_a_worker_restarts_after_its_device_fails(daemon, failing_layer, tmp_path, monkeypatch):
    broken = tmp_path / "broken"
    monkeypatch.setenv("OPENCL_LAYERS", str(failing_layer))
    monkeypatch.setenv("FAIL_WHILE_EXISTS", str(broken))
    client = daemon.client(device="opencl")

    def double(session):
        x, places = np.arange(4, dtype=np.float32), [session.allocate(16), session.allocate(16)]
        session.upload(places[1], x.data)
        client.compile_for(session, doubling(4)).run(places, [16, 16])
        session.download(places[0], x.data)
        return x.tolist()

    with opencl_worker(daemon, tmp_path):
        (first,) = opencl_workers()
        session = client.open_session()
        assert double(session) == [0, 2, 4, 6]
        broken.touch()
        with pytest.raises(UopdError, match="the device has failed"):
            double(session)
        broken.unlink()
        eventually(lambda: [w for w in opencl_workers() if w["id"] != first["id"]])
        with pytest.raises(SessionLostError):
            double(session)
        session = client.open_session()
        assert double(session) == [0, 2, 4, 6]
        session.close()


def test_the_selftest_saves_the_graphs_that_fail(daemon, failing_layer, tmp_path):
    broken = tmp_path / "broken"
    broken.touch()
    done = subprocess.run(
        [find_program("uop"), "selftest", "--device=opencl", "--size=32", f"--output={tmp_path}"],
        env=os.environ | {"OPENCL_LAYERS": str(failing_layer), "FAIL_WHILE_EXISTS": str(broken)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1 and "graphs failed" in done.stderr, done.stderr
    assert "__kernel" in uop("source", tmp_path / "softmax.pb", "--target=opencl")


def test_a_missing_device_is_named():
    for device, status, cause in [("opencl:99", 1, "no opencl:99"), ("tpu", 2, "no device 'tpu'")]:
        command = [find_program("uopd-worker"), "--daemon=unix:/nonexistent", f"--device={device}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == status and cause in done.stderr
