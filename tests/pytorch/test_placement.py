"""What becomes of graphs of CUDA tensors before they run. The tensors are fake, and need no GPU."""

import subprocess

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from tests.gpu.test_cubins import DISASSEMBLER, cubins_in
from uopd.client import Client
from uopd.settings import Settings, current
from uopd.torch.backend import CompiledGraph
from uopd.torch.decompositions import decompositions
from uopd.v1.graph_pb2 import Graph

aten = torch.ops.aten


def segments_of(function, *tensors):
    """Each tensor is given as its shape, type and device."""
    with FakeTensorMode():
        inputs = [
            torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in tensors
        ]
    module = make_fx(function, decompositions(), tracing_mode="fake")(*inputs)
    return CompiledGraph(module, inputs)._partition(inputs).segments


def floats(*shape, device="cuda:0", dtype=torch.float32):
    return shape, dtype, device


def test_arithmetic_on_the_hosts_scalars_joins_the_gpus_program():
    def decay(x, rate):
        return x.sin() * (1 - rate.detach() ** 2) + rate.float()

    (segment,) = segments_of(decay, floats(5), floats(device="cpu", dtype=torch.float64))
    assert str(segment._place.device) == "cuda:0"
    assert len(segment._translated[1].by_value) == 2


def test_each_device_has_its_own_programs():
    def travel(x):
        return aten._to_copy(aten._to_copy(x * 2, device="cuda:0").exp(), device="cuda:1") + 1

    segments = segments_of(travel, floats(5, device="cpu"))
    assert [str(each._place.device) for each in segments] == ["cpu", "cuda:0", "cuda:1"]


@pytest.mark.parametrize("for_products,expected", [(False, [True, False]), (True, [True])])
def test_tf32_follows_pytorchs_two_settings(allow_tf32, for_products, expected):
    allow_tf32(for_products, True)

    def classify(x, kernel, weight):
        features = aten.convolution(x, kernel, None, [1], [0], [1], False, [0], 1)
        return aten.mm(features.relu().mean(2), weight) + 1

    segments = segments_of(classify, floats(2, 3, 9), floats(4, 3, 3), floats(4, 5))
    assert [each._place.tf32 for each in segments] == expected


def convolve(x):
    return aten.convolution(
        x.sin(), x.view(32, 512, 4, 4)[:, :32].cos(), None, [1], [1], [1], False, [0], 1
    )


def attend(x):
    return aten._scaled_dot_product_flash_attention(x, x, x, 0.0, True)[0]


@pytest.mark.skipif(not DISASSEMBLER.exists(), reason="needs PyTorch's CUDA build")
@pytest.mark.parametrize("function,products", [(convolve, 1), (attend, 2)])
def test_products_of_bfloat16_use_tensor_cores(tmp_path, function, products):
    (segment,) = segments_of(function, floats(2, 32, 64, 64, dtype=torch.bfloat16))
    client, cubin = Client(current()), tmp_path / "kernel.cubin"
    program = client._compile(client._request(segment._translated[1].graph, False, "sm_90")).program
    listings = []
    for code in cubins_in(program):
        cubin.write_bytes(code)
        listings.append(subprocess.check_output([DISASSEMBLER, "-c", cubin], text=True))
    assert sum("HMMA.16816.F32.BF16" in text for text in listings) == products


@pytest.mark.parametrize(
    "named,expected",
    [("x86-64", ["x86-64", "sm_90"]), ("sm_80", ["x86-64-v3", "sm_80"])],
)
def test_a_named_target_applies_only_to_its_own_kind_of_device(named, expected):
    client = Client(Settings(target=named))
    requests = [client._request(Graph(), False, best) for best in ("x86-64-v3", "sm_90")]
    assert [each.target for each in requests] == expected
