"""What becomes of graphs of CUDA tensors before they run. The tensors are fake, and need no GPU."""

import gc
import subprocess
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from tests.gpu.test_cubins import DISASSEMBLER, cubins_in
from uopd.client import Client
from uopd.settings import Settings, current
from uopd.torch import launch
from uopd.torch.compiled_graph import CompiledGraph
from uopd.torch.decompositions import decompositions
from uopd.v1.graph_pb2 import Graph

aten = torch.ops.aten


def traced(function, *tensors):
    """Each tensor is given as its shape, type and device."""
    with FakeTensorMode():
        inputs = [
            torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in tensors
        ]
    return make_fx(function, decompositions(), tracing_mode="fake")(*inputs), inputs


def segments_of(function, *tensors):
    module, inputs = traced(function, *tensors)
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


def after_a_convolution(function):
    def both(x, kernel, *args):
        return aten.convolution(x, kernel, None, [1], [0], [1], False, [0], 1), function(*args)

    return both


def tf32_of_each_op(segments):
    return {str(node.target): each._place.tf32 for each in segments for node in each._nodes}


# With the op that sums, the shapes of the arguments, and whether eager lets products' TF32 reach it.
SUMS_OF_PRODUCTS = {
    "addbmm": (aten.addbmm, [(8, 8), (2, 8, 8), (2, 8, 8)], True),
    "linalg_solve_triangular": (
        lambda a, b: aten.linalg_solve_triangular(a, b, upper=True),
        [(8, 8), (8, 8)],
        False,
    ),
    "sum": (
        lambda a, b: (aten.unsqueeze(a, 1) * b.exp()).view(64, 8).sum(-1),
        [(8, 8), (8, 8)],
        False,
    ),
    "mean": (lambda a, b: (a * b).mean(1), [(8, 8, 1), (1, 8, 8)], False),
}


@pytest.mark.parametrize("for_products", [False, True])
@pytest.mark.parametrize("name", SUMS_OF_PRODUCTS)
def test_tf32_for_convolutions_reaches_no_other_sum(allow_tf32, name, for_products):
    allow_tf32(for_products, True)
    function, shapes, is_product = SUMS_OF_PRODUCTS[name]
    tensors = [floats(*shape) for shape in ((2, 3, 9), (4, 3, 3), *shapes)]
    tf32 = tf32_of_each_op(segments_of(after_a_convolution(function), *tensors))
    assert tf32["aten.convolution.default"]
    (allowed,) = [value for op, value in tf32.items() if op.startswith(f"aten.{name}.")]
    assert allowed == (is_product and for_products)


@pytest.mark.skipif(torch.__version__ < "2.12", reason="PyTorch 2.11 traces it in bfloat16 only")
def test_tf32_for_convolutions_does_not_reach_grouped_products(allow_tf32):
    allow_tf32(False, True)
    tensors = [floats(*shape) for shape in ((2, 3, 9), (4, 3, 3), (2, 8, 8), (2, 8, 8))]
    segments = segments_of(after_a_convolution(aten._grouped_mm), *tensors)
    assert tf32_of_each_op(segments)["aten._grouped_mm.default"] is False


def test_normalization_and_pooling_do_not_split_a_program_with_tf32(allow_tf32):
    allow_tf32(False, True)

    def block(x, kernel, scale):
        for _ in range(2):
            x = aten.convolution(x, kernel, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1)
            x, *saved = aten.native_batch_norm(x, scale, scale, None, None, True, 0.1, 1e-5)
            x = aten.native_batch_norm_backward(
                x.relu(), x, scale, None, None, *saved, True, 1e-5, [True] * 3
            )[0]
            x = aten.avg_pool2d(x * x.mean((2, 3), True).sigmoid(), [2, 2])
        return x

    assert len(segments_of(block, floats(2, 4, 8, 8), floats(4, 4, 3, 3), floats(4))) == 1


def test_a_pinned_result_is_left_to_pytorch():
    def stage(x):
        return aten.ones([5], pin_memory=True), x * 2

    (segment,) = segments_of(stage, floats(5))
    assert list(tf32_of_each_op([segment])) == ["aten.mul.Tensor"]


def test_a_change_of_the_tf32_settings_makes_new_programs(allow_tf32, monkeypatch):
    def call(segment, values, *inputs):
        return [segment._place.tf32]

    monkeypatch.setattr("uopd.torch.segment.Segment.__call__", call)
    module, inputs = traced(after_a_convolution(tuple), floats(2, 3, 9), floats(4, 3, 3))
    graph = CompiledGraph(module, inputs)
    for allowed in (True, False, True):
        allow_tf32(False, allowed)
        assert graph(inputs)[0] is allowed


def test_only_a_later_load_outside_a_capture_unloads_a_program(monkeypatch):
    """A CPU's program stands in for the GPU's."""
    (segment,) = segments_of(torch.sin, floats(5))

    def compile_on(client, device, graph, tf32):
        return SimpleNamespace(loaded=client.compile(graph))

    def load(is_capturing):
        monkeypatch.setattr(launch, "is_capturing", lambda place: is_capturing)
        return launch.CudaLauncher(segment._translated[1], segment._place)

    monkeypatch.setattr(Client, "compile_on", compile_on)
    monkeypatch.setattr(launch, "_cuda_device", lambda ordinal: None)
    dropped = weakref.ref(load(is_capturing=False).program)
    gc.collect()
    load(is_capturing=True)
    assert dropped() is not None
    load(is_capturing=False)
    assert dropped() is None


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
    graph = segment._translated[1].graph
    program = client._compile(client._request(graph, False, "sm_90"), graph).program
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
