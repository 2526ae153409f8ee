"""The device functions of libuopd_runtime.so, on OpenCL."""

import ctypes as c
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import json_format

import uopd
from uopd.v1 import daemon_pb2, graph_pb2

INVALID_ARGUMENT, OUT_OF_RANGE = 3, 11


@pytest.fixture
def library():
    loaded = c.CDLL(str(Path(uopd.__file__).with_name("libuopd_runtime.so")))
    loaded.uopd_address.restype = c.c_void_p
    loaded.uopd_device_target.restype = loaded.uopd_last_error.restype = c.c_char_p
    return loaded


def test_a_program_runs_on_device_memory_and_on_no_other(daemon, library, request):
    device, program, memory = c.c_void_p(), c.c_void_p(), c.c_void_p()
    assert library.uopd_open_device(b"opencl", None, c.byref(device)) == 0
    text = (request.config.rootpath / "examples/graphs/add.json").read_text()
    call = daemon_pb2.CompileRequest(
        graph=json_format.Parse(text, graph_pb2.Graph()),
        target=library.uopd_device_target(device).decode(),
    )
    with grpc.insecure_channel(daemon.address) as channel:
        answer = channel.unary_unary("/uopd.v1.Daemon/Compile")(call.SerializeToString())
    response = daemon_pb2.CompileResponse.FromString(answer)
    code, parameters = response.program, response.signature.parameters
    assert library.uopd_load_on(device, code, c.c_int64(len(code)), c.byref(program)) == 0

    # The three buffers are views of one allocation, which no vector boundary divides.
    size = parameters[0].bytes
    values = np.arange(1 + 3 * size // 4, dtype=np.float32)
    host, total = c.c_void_p(values.ctypes.data), c.c_int64(values.nbytes)
    assert library.uopd_allocate_on(device, 0, total, c.byref(memory)) == 0
    library.uopd_close_device(device)
    assert library.uopd_write(memory, c.c_int64(0), host, total) == 0
    assert library.uopd_write(memory, c.c_int64(1), host, total) == OUT_OF_RANGE

    def run_at(start):
        addresses = (c.c_void_p * 3)(*(start + 4 + i * size for i in range(3)))
        sizes = (c.c_int64 * 3)(size, size, size)
        return library.uopd_run(program, addresses, sizes, c.c_int64(3), None, c.c_int64(0), None)

    assert run_at(host.value) == INVALID_ARGUMENT
    assert b"not on this OpenCL device" in library.uopd_last_error()
    assert run_at(library.uopd_address(memory)) == 0
    views = values[1:].reshape(3, -1)
    written = np.array([parameter.written for parameter in parameters])
    expected = views[~written].sum(0)
    assert library.uopd_read(memory, c.c_int64(0), host, total) == 0
    assert views[written].tolist() == [expected.tolist()]
    library.uopd_release(memory)
    library.uopd_free(program)
