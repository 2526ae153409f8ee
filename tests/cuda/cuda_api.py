"""Calls CUDA's driver and NVRTC directly, for tests that run under `python -m tests.cuda`."""

import ctypes as c
import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np

MAX_DYNAMIC_SHARED_BYTES = 8


class CudaError(Exception):
    """Its message is the error's name in cuda.h."""


def call(function, *arguments):
    """Integers are passed in 64 bits, and arrays by their address."""
    driver = c.CDLL("libcuda.so.1")

    def converted(x):
        if isinstance(x, np.ndarray):
            x = x.ctypes.data
        return c.c_uint64(x) if isinstance(x, int) else x

    if result := getattr(driver, function)(*map(converted, arguments)):
        name = c.c_char_p()
        driver.cuGetErrorName(result, c.byref(name))
        raise CudaError(name.value.decode())


def create(function, *arguments):
    """For a function whose first parameter receives a handle, an address or a count."""
    result = c.c_uint64()
    call(function, c.byref(result), *arguments)
    return result.value


@contextmanager
def context(device=0):
    """Makes the device's context current. Releasing it frees what is in it, and clears a fault."""
    call("cuInit", 0)
    call("cuCtxPushCurrent_v2", create("cuDevicePrimaryCtxRetain", device))
    try:
        yield
    finally:
        create("cuCtxPopCurrent_v2")
        call("cuDevicePrimaryCtxRelease_v2", device)


def take_violations():
    """What the emulator has reported since the last call. It then no longer fails the run."""
    log = Path(os.environ["CUDA_EMULATOR_LOG"])
    text = log.read_text() if log.exists() else ""
    log.unlink(missing_ok=True)
    return text


@contextmanager
def refused(error, cause=""):
    """Expects CUDA_ERROR_`error`, and a report that has `cause` in it."""
    try:
        yield
    except CudaError as raised:
        report = take_violations()
        assert str(raised) == f"CUDA_ERROR_{error}" and cause in report, f"{raised}: {report}"
    else:
        raise AssertionError(f"there was no CUDA_ERROR_{error}")


def image_of(source, architecture="sm_90"):
    """A cubin, or PTX for such as compute_90."""
    nvrtc, program, size = c.CDLL("libnvrtc.so.13"), c.c_void_p(), c.c_size_t()
    nvrtc.nvrtcCreateProgram(c.byref(program), source.encode(), b"kernel.cu", 0, None, None)

    def output(kind):
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, c.byref(size))
        text = c.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, text)
        return text

    options = (c.c_char_p * 1)(f"--gpu-architecture={architecture}".encode())
    try:
        if nvrtc.nvrtcCompileProgram(program, 1, options):
            raise ValueError(output("ProgramLog").value.decode())
        return output("PTX" if architecture.startswith("compute_") else "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(c.byref(program))


def load(source, name="kernel", architecture="sm_90"):
    module = create("cuModuleLoadData", image_of(source, architecture))
    return create("cuModuleGetFunction", module, name.encode())


def launch(function, *values, blocks=(1, 1, 1), threads=(1, 1, 1), shared=0, stream=0):
    """A value is an integer, or a ctypes object such as a tensor map."""
    values = [c.c_uint64(x) if isinstance(x, int) else x for x in values]
    pointers = (c.c_void_p * len(values))(*map(c.addressof, values))
    call("cuLaunchKernel", function, *blocks, *threads, shared, stream, pointers, None)


def upload(array):
    address = create("cuMemAlloc_v2", array.nbytes)
    call("cuMemcpyHtoDAsync_v2", address, np.ascontiguousarray(array), array.nbytes, 0)
    return address


def download(address, array, stream=0):
    call("cuMemcpyDtoHAsync_v2", array, address, array.nbytes, stream)
    return array


def run(source, *values, name="kernel", architecture="sm_90", blocks=1, threads=32, shared=0):
    """Runs a kernel in the current context. The arrays among `values` are updated in place."""
    function = load(source, name, architecture)
    call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, shared)
    arguments = [upload(x) if isinstance(x, np.ndarray) else x for x in values]
    launch(function, *arguments, blocks=(blocks, 1, 1), threads=(threads, 1, 1), shared=shared)
    call("cuCtxSynchronize")
    for value, argument in zip(values, arguments, strict=True):
        if isinstance(value, np.ndarray):
            download(argument, value)
