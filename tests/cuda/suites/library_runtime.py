"""How the runtime plans, checks and launches library calls, and what it does without them."""

import ctypes
import json
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

from tests.cuda import cuda_api
from tests.cuda.library_calls import CallLog
from uopd.client import Client, LibraryWarning
from uopd.device import Device
from uopd.errors import UopdError
from uopd.graph import GraphBuilder
from uopd.runtime import Submitter
from uopd.settings import current
from uopd.user_daemon import find_program
from uopd.v1 import graph_pb2 as pb

M, N, K = 128, 64, 128
CALL = f"product f32>f32 1x{M}x{N}x{K}"
CHECK = 2  # The calls that check a plan: one on numbers, and one on NaNs.


@pytest.fixture(autouse=True)
def calls(daemon, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_EMULATOR_LIBRARY_CALLS", str(tmp_path / "calls"))
    warnings.simplefilter("error", LibraryWarning)
    return CallLog(tmp_path / "calls")


def integers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def product(b, x, w):
    (m, k), n = x.shape, w.shape[1]
    x, w = b.reshape(x, (m, k, 1)), b.reshape(w, (1, k, n))
    terms = b.elementwise(pb.Node.MUL, b.expand(x, (m, k, n)), b.expand(w, (m, k, n)))
    return b.reshape(b.reduce(pb.Node.ADD, terms, (1,)), (m, n))


def product_graph(**steps):
    b = GraphBuilder()
    x, w = b.parameter(pb.FLOAT32, (M, K)), b.parameter(pb.FLOAT32, (K, N))
    stored = b.contiguous(product(b, x, w))
    graph = b.build(b.assign(b.parameter(pb.FLOAT32, (M, N)), stored))
    for step, amount in steps.items():
        graph.nodes[stored.index].hints.hints.add(step=step, amount=amount)
    return graph


class Job:
    """A graph on a device of its own, whose last parameter is its result."""

    def __init__(self, graph, *arrays, offset=0, **options):
        self.device, self.sizes = Device("cuda"), [array.nbytes for array in arrays]
        self.program = Client(current()).compile_on(self.device, graph, **options)
        self.places = [self.device.allocate(n + offset)._replace(offset=offset) for n in self.sizes]
        for place, array in zip(self.places, arrays, strict=True):
            self.device.upload(place, memoryview(array).cast("B"))
        self._result = arrays[-1].copy()

    def result(self):
        self.device.download(self.places[-1], memoryview(self._result).cast("B"))
        return self._result

    def run(self, *variables):
        self.program.bind(self.places, self.sizes).run(variables)
        return self.result()


def product_job(graph=None, **options):
    x, w = integers(M, K), integers(K, N)
    return Job(
        graph or product_graph(), x, w, np.full((M, N), np.nan, np.float32), **options
    ), x @ w


def explained():
    rows = json.loads(subprocess.check_output([find_program("uop"), "explain", "--json"]))
    return [row["detail"] for row in rows if row["cause"] == "library_fallback"]


def test_a_plan_is_checked_once_when_it_is_loaded_and_then_makes_each_run(calls):
    job, expected = product_job()
    assert calls.take() == {CALL: CHECK}
    Client(current()).compile_on(job.device, product_graph())
    assert not calls.take()
    assert np.array_equal(job.run(), expected) and calls.take() == {CALL: 1}


def test_tf32_is_used_only_if_it_is_allowed(calls):
    job, expected = product_job(tf32=True)
    assert np.array_equal(job.run(), expected) and calls.take() == {f"{CALL} tf32": CHECK + 1}


def test_buffers_need_not_be_aligned(calls):
    job, expected = product_job(offset=4)
    assert np.array_equal(job.run(), expected) and calls.take() == {CALL: CHECK + 1}


@pytest.mark.parametrize(
    "steps,made", [({"algorithm": 2}, {f"{CALL} unsplit": CHECK + 1}), ({"block_rows": 64}, {})]
)
def test_steps_choose_the_algorithm_or_generated_code(calls, steps, made):
    job, expected = product_job(product_graph(**steps))
    assert np.array_equal(job.run(), expected) and calls.take() == made


@pytest.mark.parametrize(
    "fault,reason",
    [
        ("declines", "cublasLtMatmulAlgoGetHeuristic failed with CUBLAS_STATUS_NOT_SUPPORTED"),
        ("wrong", "it failed its check on this device: element"),
        ("clamps", "it failed its check on this device: it loses NaNs"),
        ("tf32", "it failed its check on this device: it rounds float32 to TF32"),
        ("uncapturable", "it cannot be captured in a graph"),
    ],
)
def test_generated_code_stands_in_for_a_library_that_fails(calls, monkeypatch, fault, reason):
    monkeypatch.setenv("CUDA_EMULATOR_LIBRARY_FAULT", fault)
    job, expected = product_job()
    calls.take()
    with pytest.warns(LibraryWarning, match=reason):
        assert np.array_equal(job.run(), expected)
    assert np.array_equal(job.run(), expected) and not calls.take()
    assert f"contract_m{M}_n{N}_k{K} runs without cuBLASLt: {reason}" in explained()[0]


def test_generated_code_stands_in_for_a_call_that_is_refused_after_its_check(calls, monkeypatch):
    job, expected = product_job()
    monkeypatch.setenv("CUDA_EMULATOR_LIBRARY_FAULT", "refuses")
    with pytest.warns(LibraryWarning, match="cublasLtMatmul failed with .*NOT_SUPPORTED"):
        assert np.array_equal(job.run(), expected)
    assert calls.take() == {CALL: CHECK}


def test_the_driver_gets_the_code_behind_a_call_only_if_the_library_declines(monkeypatch):
    device = Device("cuda")
    monkeypatch.setenv("CUDA_EMULATOR_DRIVER_VERSION", "12080")  # It would refuse that code.
    monkeypatch.setenv("CUDA_EMULATOR_LOG", os.devnull)
    Client(current()).compile_on(device, product_graph())
    monkeypatch.setenv("CUDA_EMULATOR_LIBRARY_FAULT", "declines")
    with pytest.raises(UopdError, match="cuModuleLoadData failed with .*PTX"):
        Client(current()).compile_on(device, product_graph())


def test_generated_code_stands_in_for_a_library_that_does_not_load(tmp_path):
    code = """if True:
        from tests.cuda.suites.library_runtime import *
        job, expected = product_job()
        assert np.array_equal(job.run(), expected)
        print(explained())"""
    # These hide the stand-in, and any copy that the machine has.
    for version in (12, 13):
        (tmp_path / f"libcublasLt.so.{version}").touch()
    path = {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ['LD_LIBRARY_PATH']}"}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | path,
        capture_output=True,
        text=True,
        check=True,
    )
    for text in (done.stdout, done.stderr):
        assert f"runs without cuBLASLt: {tmp_path}/libcublasLt.so.13: file too short" in text


def test_a_product_may_be_added_in_place(calls):
    b, x, w, total = GraphBuilder(), integers(M, K), integers(K, N), integers(M, N)
    left, right, output = (b.parameter(pb.FLOAT32, each.shape) for each in (x, w, total))
    graph = b.build(b.assign(output, b.elementwise(pb.Node.ADD, product(b, left, right), output)))
    assert np.array_equal(Job(graph, x, w, total).run(), x @ w + total)
    assert calls.take() == {f"{CALL} addend": CHECK + 1}


def test_a_bias_off_a_16_byte_boundary_is_left_to_generated_code(calls):
    b, x, w, biases = GraphBuilder(), integers(M, K), integers(K, N), integers(1, N + 8)
    left, right, row = (b.parameter(pb.FLOAT32, each.shape) for each in (x, w, biases))
    bias = b.expand(b.shrink(row, (0, b.variable(0, 8)), (1, N)), (M, N))
    biased = b.elementwise(pb.Node.ADD, product(b, left, right), bias)
    graph = b.build(b.assign(b.parameter(pb.FLOAT32, (M, N)), biased))
    job = Job(graph, x, w, biases, np.zeros((M, N), np.float32))
    assert np.array_equal(job.run(4), x @ w + biases[:, 4 : 4 + N])
    assert calls.take() == {f"{CALL} bias": CHECK + 1}
    with pytest.warns(LibraryWarning, match="a bias or a scale is not on a 16-byte boundary"):
        assert np.array_equal(job.run(1), x @ w + biases[:, 1 : 1 + N])
    assert not calls.take()


def chain_job():
    """Three products, so that runs are replayed, whose intermediates lie beside the workspace."""
    b, (x, w) = GraphBuilder(), (integers(M, K), np.sign(integers(K, K)))
    value, weights = b.parameter(pb.FLOAT32, (M, K)), b.parameter(pb.FLOAT32, (K, K))
    for _ in range(3):
        value = product(b, value, weights)
    graph = b.build(b.assign(b.parameter(pb.FLOAT32, (M, K)), value))
    return Job(graph, x, w, np.zeros_like(x)), x @ w @ w @ w


def test_calls_are_replayed_in_a_graph(calls):
    job, expected = chain_job()
    for _ in range(3):
        job.device.upload(job.places[-1], memoryview(bytes(job.sizes[-1])))
        assert np.array_equal(job.run(), expected)
    assert calls.take().total() == CHECK + 3 * 3


def capture(job, *variables):
    """Captures a run on a stream of the caller's, and returns a function that launches the graph."""
    loaded = job.program.loaded
    arena = cuda_api.create("cuMemAlloc_v2", loaded.arena_bytes + 64) + 64
    stream, graph = cuda_api.create("cuStreamCreate", 1), ctypes.c_uint64()
    addresses = [place.buffer.address for place in job.places]
    submitter = Submitter(loaded, job.sizes, len(variables))
    cuda_api.call("cuStreamBeginCapture_v2", stream, 0)
    submitter.submit(addresses, variables, arena, loaded.arena_bytes, stream)
    cuda_api.call("cuStreamEndCapture", stream, ctypes.byref(graph))
    replay = cuda_api.create("cuGraphInstantiateWithFlags", graph, 0)

    def launch():
        cuda_api.call("cuGraphLaunch", replay, stream)
        cuda_api.call("cuStreamSynchronize", stream)
        return job.result()

    return launch


def test_calls_go_to_the_callers_stream_even_while_that_is_captured(calls, context):
    job, expected = chain_job()
    calls.take()
    launch = capture(job)
    assert not job.result().any() and not calls.take()
    assert np.array_equal(launch(), expected) and calls.take().total() == 3


def symbolic_job(axis):
    b, x, w = GraphBuilder(), integers(M, K), integers(K, N)
    size = b.variable(0, M)
    m, k = (size, K) if axis == "m" else (M, size)
    left = b.shrink(b.parameter(pb.FLOAT32, (M, K)), (0, 0), (m, k))
    right = b.shrink(b.parameter(pb.FLOAT32, (K, N)), (0, 0), (k, N))
    output = b.shrink(b.parameter(pb.FLOAT32, (M, N)), (0, 0), (m, N))
    graph = b.build(b.assign(output, product(b, left, right)))
    return Job(graph, x, w, np.zeros((M, N), np.float32)), x, w


def test_a_size_is_checked_unless_a_similar_one_was_with_the_same_algorithm(calls):
    job, _, _ = symbolic_job("m")
    for value, checks in ((40, CHECK), (48, 0), (50, CHECK), (51, 0), (96, CHECK)):
        job.run(value)
        assert calls.take().total() == checks + 1


def test_a_size_that_is_first_met_in_a_capture_is_left_to_generated_code(calls, context):
    job, x, w = symbolic_job("m")
    with pytest.warns(LibraryWarning, match="cannot be checked during a graph's capture"):
        launch = capture(job, 40)
    assert np.array_equal(launch()[:40], x[:40] @ w) and not calls.take()


@pytest.mark.parametrize("axis", ["m", "k"])
def test_a_symbolic_size_is_planned_for_each_value(calls, axis):
    job, x, w = symbolic_job(axis)
    for value in (37, 1, 0, M, 37):
        m, k = (value, K) if axis == "m" else (M, value)
        assert np.array_equal(job.run(value)[:m], x[:m, :k] @ w[:k])
        assert set(calls.take()) == ({f"product f32>f32 1x{m}x{N}x{k}"} if value else set())


@pytest.mark.parametrize("depth,is_call", [(64, False), (512, True)])
def test_sums_that_attention_may_compute_again_are_not_left_to_a_library(tmp_path, depth, is_call):
    b, side = GraphBuilder(), 4096
    x, w = b.parameter(pb.FLOAT32, (side, depth)), b.parameter(pb.FLOAT32, (depth, side))
    graph = b.build(b.assign(b.parameter(pb.FLOAT32, (side, side)), product(b, x, w)))
    (path := tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    command = [find_program("uop"), "source", path, "--target=sm_90"]
    assert ("/* cuBLASLt product" in subprocess.check_output(command, text=True)) == is_call
