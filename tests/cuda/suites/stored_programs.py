"""CUDA programs as release 0.1 stored them: in format 1, with a second entry for unaligned buffers."""

import os
import struct

import numpy as np
import pytest

from tests.cuda.cuda_api import image_of
from uopd.device import Device

os.environ["CUDA_EMULATOR_GPUS"] = "sm_80,sm_86,sm_89,sm_90"

SOURCE = """
struct alignas(16) Four { float at[4]; };
extern "C" __global__ void uopd_kernel(char* to, char* from) {
  Four x = ((Four*)from)[threadIdx.x];
  ((Four*)to)[threadIdx.x] = {{-x.at[0], -x.at[1], -x.at[2], -x.at[3]}};
}
extern "C" __global__ void uopd_unaligned_kernel(char* to, char* from) {
  for (int i = 4 * threadIdx.x; i < 4 * threadIdx.x + 4; ++i) ((float*)to)[i] = -((float*)from)[i];
}"""
THREADS = 32
X = np.arange(4 * THREADS + 1, dtype=np.float32)
BYTES = 16 * THREADS


def encode(value):
    """A tuple is a record, and a list has its length first."""
    if isinstance(value, tuple):
        return b"".join(map(encode, value))
    if isinstance(value, list):
        return encode((len(value), *value))
    if isinstance(value, bytes):
        return encode(len(value)) + value
    bits, encoded = 2 * value, b""
    while bits >= 0x80:
        bits, encoded = bits >> 7, encoded + bytes([bits & 0x7F | 0x80])
    return encoded + bytes([bits])


def stored(target, local_bytes, alias_group, slice_offset):
    """Negates a slice of its second parameter into its first."""
    code = struct.pack("4i", THREADS, 2, 0, 1) + image_of(SOURCE, target).value
    parameters = [(BYTES, b"float32", 0, 1, 0), (X.nbytes, b"float32", 1, 0, alias_group)]
    key = (0,) * 32
    kernel = (key, b"map", code, 16, 1, 1, local_bytes, 0, 0)
    launch = (0, [(0, 0, 0), (0, 1, slice_offset)], [])
    return b"UOPP" + encode((1, target.encode(), parameters, [], [], [kernel], [launch], 0))


@pytest.mark.parametrize(
    "gpu,target,local_kib",
    [(0, "sm_80", 96), (1, "sm_80", 96), (2, "sm_80", 96), (3, "sm_90", 224)],
)
@pytest.mark.parametrize(
    "offset,alias_group,slice_offset", [(0, 0, 0), (4, 0, 0), (4, 1, 0), (0, 0, 4), (12, 0, 4)]
)
def test_it_runs_wherever_it_did(gpu, target, local_kib, offset, alias_group, slice_offset):
    device = Device(f"cuda:{gpu}")
    program = device.load(stored(target, local_kib << 10, alias_group, slice_offset))
    places = [device.allocate(X.nbytes + offset)._replace(offset=offset) for _ in range(2)]
    device.upload(places[1], memoryview(X).cast("B"))
    program.bind(places, [BYTES, X.nbytes]).run()
    result = np.zeros(4 * THREADS, np.float32)
    device.download(places[0], memoryview(result).cast("B"))
    assert np.array_equal(result, -X[slice_offset // 4 :][: len(result)])
