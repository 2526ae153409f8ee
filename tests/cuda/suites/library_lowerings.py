"""PyTorch's products, convolutions and attention become the library calls that they should.

The tensors are the CPU's, and each program runs on a worker with an emulated GPU, since this process
has PyTorch's own cuDNN. Where NVIDIA's libraries are installed they must accept every descriptor
too, and cuDNN must list an algorithm for an H100 that the runtime would take.
"""

import ctypes
import os
import struct
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from tests.cuda import emulator
from tests.cuda.library_calls import NVIDIA, CallLog
from tests.daemon_process import Daemon
from tests.pytorch.library_cases import (
    BF16,
    CONVOLUTIONS,
    MORE_CONVOLUTIONS,
    PRODUCTS,
    assert_exact_with_gradients,
    compiled,
    convolution,
    floats,
    heads,
    integers,
    library_fallbacks,
)
from uopd.torch import launch

thorough = pytest.mark.skipif(not os.environ.get("UOPD_TEST_THOROUGH"), reason="UOPD_TEST_THOROUGH")


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    calls = CallLog(folder / "calls")
    variables = {"CUDA_EMULATOR_LIBRARY_CALLS": str(calls.path)}
    if NVIDIA:
        # NVIDIA's cuDNN needs the real NVRTC, and a worker needs none.
        without = [name for name in emulator.STANDS_IN_FOR if "nvrtc" in name]
        variables["LD_LIBRARY_PATH"] = emulator.environment(folder, without=without)[
            "LD_LIBRARY_PATH"
        ]
        variables["CUDA_EMULATOR_REAL_LIBRARIES"] = str(NVIDIA)
    with (
        Daemon(folder, "--local_workers=0") as daemon,
        daemon.worker("--device=cuda", environment=os.environ | variables),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("UOPD_ADDRESS", daemon.address)
        patch.setenv("UOPD_STRICT", "1")
        client = daemon.client(device="cuda")
        yield SimpleNamespace(client=client, session=client.open_session(), calls=calls)


@pytest.fixture
def gpu(worker, monkeypatch):
    """Has the backend run its programs on the worker, and counts their launches."""
    session, launches = worker.session, []

    class Launcher(launch.CpuLauncher):
        is_plain = False

        def __init__(self, translation):
            self._remote, self.flag_count = worker.client.compile_for(session, translation.graph), 0
            launches.append(len(worker.client.describe(translation.graph, session.target).launches))
            parameters = self._remote.parameters
            self.program = SimpleNamespace(parameters=parameters, variable_count=0, arena_bytes=0)

        def launch(self, submitter, addresses, variables):
            parameters = self._remote.parameters
            places = [session.allocate(max(parameter.bytes, 1)) for parameter in parameters]
            extents = [extent for (extent,) in struct.iter_unpack("q", submitter._extents)]
            arrays = [
                (ctypes.c_char * n).from_address(x)
                for x, n in zip(addresses, extents, strict=False)
            ]
            for parameter, place, array in zip(parameters, places, arrays, strict=False):
                if parameter.read:
                    session.upload(place, memoryview(array))
            self._remote.run(places, [parameter.bytes for parameter in parameters], variables)
            for parameter, place, array in zip(parameters, places, arrays, strict=False):
                if parameter.written:
                    session.download(place, memoryview(array))

    monkeypatch.setattr(launch, "CpuLauncher", Launcher)
    torch._dynamo.reset()
    torch.manual_seed(0)
    worker.calls.take()
    earlier = set(library_fallbacks())
    yield SimpleNamespace(calls=worker.calls, launches=launches)
    assert not set(library_fallbacks()) - earlier


def made(gpu):
    return {line.removesuffix(" tensor_cores") for line in gpu.calls.take()}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product(gpu, name):
    function, make, call, launches = PRODUCTS[name]
    inputs = make()
    expected = function(*[x.clone() for x in inputs])
    assert torch.equal(compiled(function)(*inputs), expected)
    assert made(gpu) == {f"product {call}"} and gpu.launches == [launches]


def test_a_nan_survives_the_activation_after_a_product(gpu):
    x, w, b = floats((128, 128), (80, 128), (80,))()
    x[5, 7] = torch.nan
    result = compiled(lambda x, w, b: F.linear(x, w, b).relu())(x, w, b)
    assert result[5].isnan().all() and result.isnan().sum() == 80


def test_products_of_symbolic_sizes_and_their_gradients(gpu):
    for rows in (130, 100):
        x, w = integers(rows, 128), integers(96, 128)
        torch._dynamo.mark_dynamic(x, 0)
        assert_exact_with_gradients(F.linear, [x, w], dynamic=None)
        sizes = (f"{rows}x96x128", f"{rows}x128x96", f"96x128x{rows}")
        assert made(gpu) == {f"product bf16>bf16 1x{each}" for each in sizes}


def test_a_channels_last_convolution_and_its_gradients_need_only_a_copy_of_the_weights(gpu):
    function, inputs = convolution(F.conv2d, (2, 24, 10, 12), (32, 24, 3, 3), padding=1)()
    assert_exact_with_gradients(function, inputs)
    assert made(gpu) == {
        "convolution bf16 2x24x10x12 by 32x24x3x3",
        "convolution bf16 2x32x10x12 by 24x32x3x3",
        "filter_gradient bf16 2x24x10x12 by 32x24x3x3",
    }
    assert gpu.launches == [1, 3]


@pytest.mark.parametrize(
    "name", [*CONVOLUTIONS, *(pytest.param(name, marks=thorough) for name in MORE_CONVOLUTIONS)]
)
def test_a_convolution_and_its_gradients(gpu, name):
    function, inputs = (CONVOLUTIONS | MORE_CONVOLUTIONS)[name]()
    assert_exact_with_gradients(function, inputs)
    calls = gpu.calls.take()
    assert {"convolution", "filter_gradient"} <= {line.split()[0] for line in calls}
    assert not [line for line in calls if " f32 " in line and "tensor_cores" in line]


def test_a_network_stays_channels_last_between_its_convolutions(gpu):
    def network(x, first, second, third):
        x = F.max_pool2d(F.conv2d(x, first, padding=1).relu(), 2)
        return F.conv2d(F.conv2d(x, second).sign(), third, padding=1)

    shapes = (2, 16, 24, 24), (64, 16, 3, 3), (64, 64, 1, 1), (16, 64, 3, 3)
    inputs = [integers(*shape, last=True) for shape in shapes]
    assert torch.equal(compiled(network)(*inputs), network(*inputs))
    assert len(made(gpu)) == 3 and gpu.launches == [5]


# Scores below 16 MiB are stored, so these are as small as attention can be and still be one kernel.
@pytest.mark.parametrize(
    "shapes,is_causal,call",
    [
        ([(2, 520, 8), (2, 520, 2)], True, "2x8x520x16 by 2x2x520x16 causal"),
        pytest.param(
            [(1, 128, 32), (1, 1024, 32)], False, "1x32x128x16 by 1x32x1024x16", marks=thorough
        ),
        pytest.param(
            [(4, 512, 4), (4, 512, 1)], True, "4x4x512x16 by 4x1x512x16 causal", marks=thorough
        ),
    ],
)
def test_the_forward_pass_of_attention(gpu, shapes, is_causal, call):
    def attend(q, k, v, w):
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2) @ w

    q, k, v = (heads(*shapes[min(i, 1)]).requires_grad_() for i in range(3))
    w = torch.eye(16 * q.shape[1], dtype=BF16, requires_grad=True)
    expected = attend(q.float(), k.float(), v.float(), w.float())
    torch.testing.assert_close(compiled(attend)(q, k, v, w).float(), expected, rtol=0.02, atol=0.02)
    assert f"attention bf16 {call} statistics" in made(gpu)
