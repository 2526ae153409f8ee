"""The ways tinygrad programs reach the adapter, against numpy."""

import ast
import graphlib
import pickle
from pathlib import Path

import numpy as np
import pytest
from tinygrad import Tensor, TinyJit, Variable, dtypes, function, nn
from tinygrad.engine.jit import JitError
from tinygrad.uop.ops import AxisType, KernelInfo, UOp

import uopd.tinygrad

pytestmark = pytest.mark.usefixtures("through_uopd")

RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.standard_normal(shape, dtype=np.float32)


def close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("jit", [False, True])
def test_a_hundred_sequence_lengths_are_one_compile(through_uopd, jit):
    width = 24 + jit
    keys, query = random(128, width), random(width)
    inputs = Tensor(keys).realize(), Tensor(query).realize()

    def attend(keys, query, length):
        return ((keys[:length] @ query).softmax() @ keys[:length]).realize()

    step, before = TinyJit(attend) if jit else attend, through_uopd.stats()["programs_compiled"]
    for length in range(1, 101):
        weights = np.exp(keys[:length] @ query)
        result = step(*inputs, Variable("length", 1, 128).bind(length))
        close(result, weights / weights.sum() @ keys[:length])
    assert through_uopd.stats()["programs_compiled"] == before + 1


def test_jit_reads_each_steps_inputs():
    step = TinyJit(lambda a, b: (a @ b).relu().realize())
    for _ in range(5):
        a, b = random(5, 7), random(7, 3)
        close(step(Tensor(a), Tensor(b)), np.maximum(a @ b, 0))
    with pytest.raises(JitError, match="mismatch"):
        step(Tensor(random(7, 5)).realize(), Tensor(random(7, 3)).realize())


def test_jit_output_can_be_its_next_input():
    step, x = TinyJit(lambda x: (x.flip(0) + 1).realize()), Tensor([0, 10, 20])
    for _ in range(6):
        x = step(x)
    assert x.tolist() == [6, 16, 26]


def test_jit_runs_on_after_its_intermediates_are_freed():
    step = TinyJit(lambda x: ((x * 2).realize() + 1).realize())
    bystanders = []
    for i in range(6):
        assert step(Tensor([i, i]).realize()).tolist() == [2 * i + 1] * 2
        if i >= 2:
            step.captured.free_intermediates()
            bystanders.append(Tensor([-1, -1]).realize())
    assert [each.tolist() for each in bystanders] == [[-1, -1]] * 4


def test_jit_can_be_pickled(through_uopd, run_program, tmp_path):
    weight = Tensor([1.0, 2.0]).realize()
    step = TinyJit(lambda x: (x * weight).sum().realize())
    for _ in range(3):
        step(Tensor([0.0, 0.0]))
    (tmp_path / "step").write_bytes(pickle.dumps(step))
    code = f"""
        import pickle, tinygrad
        print(pickle.load(open({str(tmp_path / "step")!r}, "rb"))(tinygrad.Tensor([3.0, 4.0])).item())
    """
    assert run_program(code, through_uopd.environment()).stdout == "11.0\n"


def test_a_view_may_overlap_the_buffer_that_is_written():
    x = Tensor(np.arange(4096, dtype=np.int32)).realize()
    x[1:].assign(x[:-1].contiguous()).realize()
    assert x.tolist() == [0, *range(4095)]


def test_weights_survive_a_file(tmp_path):
    weights = {"a": random(3, 5), "b": np.arange(7, dtype=np.int8), "c": random(2)}
    nn.state.safe_save({k: Tensor(v) + 1 for k, v in weights.items()}, str(tmp_path / "weights"))
    for name, loaded in nn.state.safe_load(str(tmp_path / "weights")).items():
        close(loaded.to("CPU") * 2, (weights[name] + 1) * 2)


@pytest.mark.parametrize("view", [np.transpose, lambda a: a[::2, 1:], lambda a: a[::-1]])
def test_arrays_need_not_be_contiguous(view):
    array = view(random(6, 4))
    close(Tensor(array) + 1, array + 1)


def test_a_tensor_larger_than_a_message():
    array = RNG.integers(256, size=70_000_001, dtype=np.uint8)
    np.testing.assert_array_equal((Tensor(array) ^ 5).numpy(), array ^ 5)


def test_types_that_python_cannot_pack():
    assert (Tensor([1.0, 257.0], dtype=dtypes.bfloat16) * 2).tolist() == [2, 512]


def test_functions_and_their_gradients():
    @function
    def layer(x, w):
        return (x @ w).relu()

    x, w = random(4, 3), random(3, 2)
    weight = Tensor(w)
    (gradient,) = layer(Tensor(x), weight).sum().gradient(weight)
    close(gradient, x.T @ (x @ w > 0))


def test_data_parallel_step():
    devices, x, w = ("CPU:0", "CPU:1"), random(8, 3), random(3, 2)
    weight = Tensor(w).shard(devices).realize()

    @TinyJit
    def step(batch):
        weight.assign(weight - 0.01 * (batch @ weight).square().sum().gradient(weight)[0]).realize()

    for _ in range(4):
        step(Tensor(x).shard(devices, axis=0).realize())
        w = w - 0.02 * x.T @ (x @ w)
    close(weight, w)


def test_tensors_move_between_shardings():
    devices, x, w = ("CPU:1", "CPU:0"), random(4, 6), random(6, 2)
    rows, columns = Tensor(x).shard(devices, 0).realize(), Tensor(x).shard(devices, 1).realize()
    close(rows * columns, x * x)
    close(columns @ Tensor(w).shard(devices, 0), x @ w)
    close(rows[2:].to("CPU:2") + 1, x[2:] + 1)
    rows[:, 1:3].assign((rows * rows).max(1, keepdim=True).expand(4, 2)).realize()
    x[:, 1:3] = (x * x).max(1, keepdims=True)
    close(rows, x)


def test_a_graph_deeper_than_pythons_stack():
    x = Tensor([1, 2])
    for _ in range(6000):
        x = (x + 1).flip(0)
    assert x.tolist() == [6001, 6002]


def test_a_kernel_written_by_hand():
    def row_products(out, a, b):
        row, k = UOp.range(a.shape[0], 0), UOp.range(a.shape[1], 1, AxisType.REDUCE)
        out = out[row].set(0.0)
        out = out[row].set(out.after(k)[row] + a[row, k] * b[row, k], end=k)
        return out.end(row).sink(arg=KernelInfo())

    a, b = random(5, 7), random(7, 5)
    out = Tensor.empty(5).custom_kernel(Tensor(a) + 1, Tensor(b).T, fxn=row_products)[0]
    close(out * 2, 2 * ((a + 1) * b.T).sum(1))


def test_an_expression_keeps_the_values_from_before_an_assignment():
    a, b = Tensor([2, 2]).realize(), Tensor([3, 3]).realize()
    earlier = a + 9
    a += b
    b += earlier
    both = a + earlier
    Tensor.realize(a, b, both)
    assert (a.tolist(), b.tolist(), both.tolist()) == ([5, 5], [14, 14], [16, 16])


def test_the_adapters_modules_do_not_import_each_other_in_a_circle():
    imports = {}
    for file in Path(uopd.tinygrad.__file__).parent.glob("[!_]*.py"):
        found = imports[f"uopd.tinygrad.{file.stem}"] = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    assert "uopd.tinygrad.sharding" in imports["uopd.tinygrad.scope"]
    graphlib.TopologicalSorter(imports).prepare()


def test_a_loop_of_slice_updates():
    data = random(12, 12)
    x, rows, expected = Tensor(data).realize(), Tensor.zeros(12, 12), np.zeros_like(data)
    for i in range(12):
        rows[i, 1:] = x[i, 1:] + rows[i - 1, :-1]
        expected[i, 1:] = data[i, 1:] + expected[i - 1, :-1]
    close(rows, expected)
