"""The emulator's driver refuses what CUDA's documentation forbids, and allows what is next to it."""

import ctypes as c
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.cuda import cuda_api
from tests.cuda.cuda_api import (
    MAX_DYNAMIC_SHARED_BYTES,
    CudaError,
    call,
    create,
    download,
    image_of,
    launch,
    load,
    refused,
    upload,
)

os.environ["CUDA_EMULATOR_GPUS"] = "sm_90,sm_86:no_pools:memory=4096"

BLOCKING, NON_BLOCKING = 0, 1
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
SOURCE = """
struct Large { char bytes[5000]; };
struct TooLarge { char bytes[32765]; };
extern "C" __global__ void __launch_bounds__(128) kernel(int* x) { *x += 1; }
extern "C" __global__ void large(Large) {}
extern "C" __global__ void too_large(TooLarge) {}
"""


@pytest.fixture
def increment(context):
    return load(SOURCE)


@pytest.fixture
def counter(context):
    address = upload(np.int32([0]))
    call("cuCtxSynchronize")
    return address


def new_stream(flags=NON_BLOCKING):
    return create("cuStreamCreate", flags)


def value_at(address, stream=0):
    return download(address, np.int32([-1]), stream)[0]


def pinned_integer():
    return np.ctypeslib.as_array((c.c_int32 * 1).from_address(create("cuMemAllocHost_v2", 4)))


def pooled(stream):
    return create("cuMemAllocFromPoolAsync", 4, create("cuDeviceGetDefaultMemPool", 0), stream)


def end_capture(stream):
    graph = c.c_uint64()
    call("cuStreamEndCapture", stream, c.byref(graph))
    return graph.value


def on_another_thread(function):
    def with_context():
        with cuda_api.context():
            return function()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(with_context).result()


def test_a_call_needs_a_context_on_its_own_thread(context):
    with ThreadPoolExecutor(1) as pool, refused("INVALID_CONTEXT", "no current context"):
        pool.submit(new_stream).result()
    on_another_thread(new_stream)


def test_a_released_context_is_gone_with_all_that_it_held():
    with cuda_api.context():
        handle, stream = create("cuCtxGetCurrent"), new_stream()
    with refused("INVALID_CONTEXT", "was released"):
        call("cuCtxPushCurrent_v2", handle)
    with cuda_api.context(), refused("INVALID_HANDLE", "was destroyed"):
        call("cuStreamSynchronize", stream)


def test_a_handle_belongs_to_its_context(increment):
    stream = new_stream()
    with cuda_api.context(1):
        with refused("INVALID_HANDLE", "function belongs to another context"):
            launch(increment, 0)
        with refused("INVALID_HANDLE", "stream belongs to another context"):
            call("cuStreamSynchronize", stream)


def test_a_kernels_fault_comes_late_and_stays(increment):
    launch(increment, np.int32([0]).ctypes.data)  # Host memory.
    with refused("ILLEGAL_ADDRESS", "in no allocation"):
        call("cuCtxSynchronize")
    with refused("ILLEGAL_ADDRESS"):
        new_stream()


def test_streams_are_ordered_only_by_events(increment, counter):
    first, second, event = new_stream(), new_stream(), create("cuEventCreate", 0)
    launch(increment, counter, stream=first)
    call("cuEventRecord", event, first)
    launch(increment, counter, stream=first)
    assert value_at(counter, second) == value_at(counter) == 0
    call("cuStreamWaitEvent", second, event, 0)
    assert value_at(counter, second) == 1


def test_blocking_streams_and_the_legacy_stream_wait_for_each_other(increment, counter):
    stream = new_stream(BLOCKING)
    launch(increment, counter, stream=stream)
    assert value_at(counter) == 1
    launch(increment, counter)
    assert value_at(counter, stream) == 2


def test_pinned_memory_is_copied_only_when_the_stream_runs(counter):
    source, target, stream = pinned_integer(), pinned_integer(), new_stream()
    source[0] = target[0] = 1
    call("cuMemcpyHtoDAsync_v2", counter, source, 4, stream)
    download(counter, target, stream)
    source[0] = 2
    assert target[0] == 1
    call("cuStreamSynchronize", stream)
    assert target[0] == 2


def test_an_elapsed_time_needs_events_that_are_over(context):
    start, end = create("cuEventCreate", 0), create("cuEventCreate", 0)
    with refused("INVALID_HANDLE", "not recorded"):
        create("cuEventElapsedTime", start, end)
    call("cuEventRecord", start, 0)
    call("cuEventRecord", end, 0)
    with refused("NOT_READY"):
        create("cuEventElapsedTime", start, end)
    call("cuEventSynchronize", end)
    create("cuEventElapsedTime", start, end)


def test_a_module_must_outlive_its_launches(counter):
    module = create("cuModuleLoadData", image_of(SOURCE))
    launch(create("cuModuleGetFunction", module, b"kernel"), counter)
    call("cuModuleUnload", module)
    with refused("LAUNCH_FAILED", "unloaded"):
        call("cuCtxSynchronize")


def test_memory_is_as_aligned_as_promised_and_no_more(context):
    assert {create("cuMemAlloc_v2", size) % 512 for size in (1, 100, 4096)} == {256}


def test_copies_and_frees_stay_within_allocations(counter):
    with refused("INVALID_VALUE", "in no allocation"):
        call("cuMemsetD8Async", counter, 0, 5, 0)
    with refused("INVALID_VALUE", "no allocation"):
        call("cuMemFree_v2", counter + 1)
    call("cuMemFreeAsync", counter, 0)
    with refused("INVALID_VALUE", "no allocation"):
        call("cuMemFreeAsync", counter, 0)
    with refused("INVALID_VALUE", "in no allocation"):
        value_at(counter)


def test_pooled_memory_exists_only_after_its_stream_allocates_it(increment):
    first, second = new_stream(), new_stream()
    launch(increment, pooled(first), stream=first)
    call("cuStreamSynchronize", first)
    launch(increment, pooled(first), stream=second)
    with refused("ILLEGAL_ADDRESS", "before the stream that allocates it"):
        call("cuStreamSynchronize", second)


def test_pooled_memory_is_gone_after_its_stream_frees_it(increment):
    first, second = new_stream(), new_stream()
    address = pooled(first)
    launch(increment, address, stream=second)
    call("cuMemFreeAsync", address, first)
    call("cuStreamSynchronize", first)
    with refused("ILLEGAL_ADDRESS", "in no allocation"):
        call("cuStreamSynchronize", second)


def test_a_device_may_lack_pools_and_memory():
    with cuda_api.context(1):
        with refused("NOT_SUPPORTED"):
            create("cuDeviceGetDefaultMemPool", 1)
        address = create("cuMemAlloc_v2", 4096)
        with refused("OUT_OF_MEMORY"):
            create("cuMemAlloc_v2", 1)
        with refused("NOT_SUPPORTED"):
            call("cuMemFreeAsync", address, 0)
        call("cuMemFree_v2", address)
        create("cuMemAlloc_v2", 1)


def test_captured_work_runs_at_each_launch_of_its_graph(increment, counter):
    stream = new_stream()
    call("cuStreamBeginCapture_v2", stream, GLOBAL)
    launch(increment, counter, stream=stream)
    graph = create("cuGraphInstantiateWithFlags", end_capture(stream), 0)
    assert value_at(counter, stream) == 0
    call("cuGraphLaunch", graph, stream)
    call("cuGraphLaunch", graph, stream)
    call("cuGraphExecDestroy", graph)
    assert value_at(counter, stream) == 2


@pytest.mark.parametrize(
    "mode,forbidden,error",
    [
        (RELAXED, lambda stream: call("cuStreamSynchronize", stream), "UNSUPPORTED"),
        (RELAXED, lambda _: on_another_thread(lambda: call("cuCtxSynchronize")), "UNSUPPORTED"),
        (RELAXED, lambda _: call("cuEventRecord", create("cuEventCreate", 0), 0), "IMPLICIT"),
        (THREAD_LOCAL, lambda _: create("cuMemAlloc_v2", 4), "UNSUPPORTED"),
        (THREAD_LOCAL, lambda _: call("cuStreamSynchronize", new_stream()), "UNSUPPORTED"),
        (GLOBAL, lambda _: on_another_thread(pinned_integer), "UNSUPPORTED"),
    ],
)
def test_a_forbidden_call_invalidates_a_capture(context, mode, forbidden, error):
    stream = new_stream(BLOCKING)
    call("cuStreamBeginCapture_v2", stream, mode)
    with refused(f"STREAM_CAPTURE_{error}", "while a stream is being captured"):
        forbidden(stream)
    with refused("STREAM_CAPTURE_INVALIDATED"):
        end_capture(stream)


def test_a_captures_mode_and_the_threads_allow_unsafe_calls(context):
    stream, mode = new_stream(), c.c_int(RELAXED)
    call("cuStreamBeginCapture_v2", stream, THREAD_LOCAL)
    on_another_thread(pinned_integer)
    call("cuThreadExchangeStreamCaptureMode", c.byref(mode))
    pinned_integer()
    call("cuThreadExchangeStreamCaptureMode", c.byref(mode))
    assert end_capture(stream)


def test_a_capture_begins_and_ends_once_and_on_one_thread(context):
    stream, event = new_stream(), create("cuEventCreate", 0)
    with refused("STREAM_CAPTURE_UNSUPPORTED", "legacy"):
        call("cuStreamBeginCapture_v2", 0, GLOBAL)
    call("cuStreamBeginCapture_v2", stream, THREAD_LOCAL)
    with refused("ILLEGAL_STATE", "already"):
        call("cuStreamBeginCapture_v2", stream, THREAD_LOCAL)
    with refused("STREAM_CAPTURE_WRONG_THREAD"):
        on_another_thread(lambda: end_capture(stream))
    call("cuEventRecord", event, stream)
    end_capture(stream)
    with refused("ILLEGAL_STATE", "not being captured"):
        end_capture(stream)
    with refused("CAPTURED_EVENT"):
        call("cuEventSynchronize", event)


@pytest.mark.parametrize(
    "device,loads,does_not",
    [
        (0, "sm_90 sm_90a compute_80", "sm_80 sm_100 compute_100"),
        (1, "sm_80 sm_86 compute_75", "sm_75 sm_89 sm_90a compute_90"),
    ],
)
def test_code_must_suit_the_compute_capability(device, loads, does_not):
    with cuda_api.context(device):
        for architecture in loads.split():
            load(SOURCE, architecture=architecture)
        for architecture in does_not.split():
            with refused("NO_BINARY_FOR_GPU"):
                load(SOURCE, architecture=architecture)


def test_code_must_suit_the_drivers_version(context, monkeypatch):
    monkeypatch.setenv("CUDA_EMULATOR_DRIVER_VERSION", "12040")
    with refused("INVALID_IMAGE", "too new"):
        load(SOURCE)
    monkeypatch.setenv("CUDA_EMULATOR_NVRTC_VERSION", "12080")
    load(SOURCE)
    with refused("UNSUPPORTED_PTX_VERSION", "too new"):
        load(SOURCE, architecture="compute_90")


def test_only_the_emulators_images_load(context):
    with refused("INVALID_IMAGE"):
        create("cuModuleLoadData", b"\x7fELF")
    with pytest.raises(CudaError, match="NOT_FOUND"):
        load(SOURCE, "missing")


@pytest.mark.parametrize(
    "shape",
    [
        {"blocks": (0, 1, 1)},
        {"blocks": (2**31, 1, 1)},
        {"blocks": (1, 65536, 1)},
        {"threads": (129, 1, 1)},
        {"threads": (1, 1, 65)},
        {"shared": 48 * 1024 + 1},
    ],
    ids=str,
)
def test_a_launch_has_limits(increment, counter, shape):
    with refused("INVALID_VALUE", "cannot have"):
        launch(increment, counter, **shape)
    launch(increment, counter, blocks=(2, 3, 5), threads=(2, 1, 64), shared=48 * 1024)
    assert value_at(counter) == 30 * 128


@pytest.mark.parametrize("device,most", [(0, 227 * 1024), (1, 99 * 1024)])
def test_a_function_opts_in_to_shared_memory_up_to_the_devices_limit(device, most):
    with cuda_api.context(device):
        function = load(SOURCE, architecture="compute_80")
        with refused("INVALID_VALUE", "the device allows"):
            call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, most + 1)
        call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, most)
        launch(function, upload(np.int32([0])), shared=most)
        call("cuCtxSynchronize")


def test_parameters_have_a_limit_that_depends_on_the_driver(context, monkeypatch):
    load(SOURCE, "large")
    with refused("INVALID_IMAGE", "may have 32764"):
        load(SOURCE, "too_large")
    for library in ("DRIVER", "NVRTC"):
        monkeypatch.setenv(f"CUDA_EMULATOR_{library}_VERSION", "12000")
    with refused("INVALID_IMAGE", "may have 4096"):
        load(SOURCE, "large")
