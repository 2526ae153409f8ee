"""The product's CUDA runtime, under the driver's rules."""

import ctypes as c
import os

import numpy as np
import pytest

from tests.cuda import cuda_api
from tests.cuda.cuda_api import call, create, download, take_violations, upload
from uopd.device import Device
from uopd.errors import UopdError
from uopd.graph import GraphBuilder
from uopd.runtime import Submitter
from uopd.v1 import graph_pb2 as pb

os.environ["CUDA_EMULATOR_GPUS"] = "sm_90,sm_86:memory=1048576"

X = np.arange(64, dtype=np.float32).reshape(8, 8)
AXES = (0, 1, 0, 1)


def expected(x):
    for axis in AXES:
        x = x + x.sum(axis, keepdims=True)
    return x.tolist()


def adding_sums():
    """It has several launches and an arena, so a run with addresses seen before is a replay."""
    builder = GraphBuilder()
    value = builder.parameter(pb.FLOAT32, X.shape)
    for axis in AXES:
        sums = builder.expand(builder.reduce(pb.Node.ADD, value, (axis,)), X.shape)
        value = builder.elementwise(pb.Node.ADD, value, sums)
    return builder.build(builder.assign(builder.parameter(pb.FLOAT32, X.shape), value))


class Job:
    def __init__(self, daemon, name="cuda"):
        self.device = Device(name)
        self.program = daemon.client().compile_on(self.device, adding_sums())
        assert len(self.program.loaded.launches) > 2 and self.program.loaded.arena_bytes > 0

    def bind(self):
        places = [self.device.allocate(X.nbytes) for _ in range(2)]
        return places, self.program.bind(places, [X.nbytes] * 2)

    def run(self, places, bound, x=X):
        result = np.empty_like(x)
        self.device.upload(places[0], memoryview(x).cast("B"))
        bound.run()
        self.device.download(places[1], memoryview(result).cast("B"))
        return result.tolist()

    def submitter(self):
        """It queues the program, with an arena of the caller's, as PyTorch does."""
        size = self.program.loaded.arena_bytes
        arena = create("cuMemAlloc_v2", size)
        submit = Submitter(self.program.loaded, [X.nbytes] * 2, 0).submit
        return lambda x, y, stream: submit([x, y], [], arena, size, stream)


@pytest.fixture
def job(daemon, context):
    return Job(daemon)


def result_at(address, stream):
    return download(address, np.empty_like(X), stream).tolist()


def buffers():
    addresses = upload(X), upload(0 * X)
    call("cuCtxSynchronize")
    return addresses


def test_replays_read_their_inputs_anew_on_more_buffers_than_are_kept(job):
    calls = [job.bind() for _ in range(20)]
    for step in range(3):
        for each in calls[:2] + calls:
            assert job.run(*each, X + step) == expected(X + step)


def test_a_run_survives_another_threads_spoiling_its_capture(job):
    bound = job.bind()
    job.run(*bound)
    call("emulator_spoil_next_capture")
    for step in range(3):
        assert job.run(*bound, X + step) == expected(X + step)


def test_a_profile_times_each_launch(job):
    _, bound = job.bind()
    times = bound._call.profile()
    assert len(times) == len(job.program.loaded.launches) and min(times) > 0


def test_new_memory_is_zero_and_a_transfer_may_exceed_the_pinned_buffer(job):
    data = np.random.default_rng(0).integers(0, 2**62, (17 << 20) // 8)
    place, back = job.device.allocate(data.nbytes), np.ones_like(data)
    job.device.download(place, memoryview(back).cast("B"))
    assert not back.any()
    job.device.upload(place, memoryview(data).cast("B"))
    job.device.download(place, memoryview(back).cast("B"))
    assert np.array_equal(back, data)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_submitted_program_is_in_the_callers_stream_order(job, is_legacy):
    submit, (x, y) = job.submitter(), buffers()
    stream = 0 if is_legacy else create("cuStreamCreate", 1)
    for step in range(3):
        call("cuMemcpyHtoDAsync_v2", x, X + step, X.nbytes, stream)
        submit(x, y, stream)
        assert result_at(y, stream) == expected(X + step)


def test_the_runtimes_new_memory_can_be_used_on_the_callers_stream(job):
    submit, (x, _) = job.submitter(), buffers()
    y, stream = job.device.allocate(X.nbytes).buffer, create("cuStreamCreate", 1)
    submit(x, y.address, stream)
    call("cuStreamSynchronize", stream)
    call("cuCtxSynchronize")
    assert result_at(y.address, stream) == expected(X)


@pytest.mark.parametrize("earlier_runs", [0, 1, 2])
def test_a_submitted_program_joins_the_callers_capture(job, earlier_runs):
    submit, (x, y) = job.submitter(), buffers()
    stream, graph = create("cuStreamCreate", 1), c.c_uint64()
    for _ in range(earlier_runs):
        submit(x, y, stream)
    call("cuMemsetD8Async", y, 0, X.nbytes, stream)
    call("cuStreamBeginCapture_v2", stream, 0)
    submit(x, y, stream)
    call("cuStreamEndCapture", stream, c.byref(graph))
    assert result_at(y, stream) == (0 * X).tolist()
    call("cuGraphLaunch", create("cuGraphInstantiateWithFlags", graph.value, 0), stream)
    assert result_at(y, stream) == expected(X)


def test_a_program_may_be_dropped_while_it_is_queued(daemon, context):
    (x, y), stream = buffers(), create("cuStreamCreate", 1)
    Job(daemon).submitter()(x, y, stream)
    assert result_at(y, stream) == expected(X)


def test_the_callers_context_stays_current(daemon):
    with cuda_api.context(1):
        before, job = create("cuCtxGetCurrent"), Job(daemon, "cuda:0")
        assert job.run(*job.bind()) == expected(X)
        assert create("cuCtxGetCurrent") == before


def test_a_device_works_again_after_running_out_of_memory(daemon):
    job = Job(daemon, "cuda:1")
    with pytest.raises(MemoryError):
        job.device.allocate(2 << 20)
    assert job.run(*job.bind()) == expected(X)


def test_a_missing_device_is_named():
    with pytest.raises(UopdError, match="no cuda:7"):
        Device("cuda:7")


def test_a_kernels_fault_fails_that_call_and_every_later_one(daemon):
    job = Job(daemon, "cuda:1")
    outside = job.program.loaded.bind([X.ctypes.data // 16 * 16, 256], [X.nbytes] * 2)
    for action in (outside.run, job.bind):
        with pytest.raises(UopdError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
            action()
    assert "out of bounds" in take_violations()
