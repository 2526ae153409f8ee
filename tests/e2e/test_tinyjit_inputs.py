"""Each call of a TinyJit computes from its own arguments, as numpy does, or raises JitError."""

import collections
import dataclasses
import pickle

import numpy as np
import pytest
from tinygrad import Context, Tensor, TinyJit, Variable, dtypes
from tinygrad.engine.jit import JitError

pytestmark = pytest.mark.usefixtures("through_uopd")

DEVICES = ("CPU:0", "CPU:1")
DATA = np.arange(80, dtype=np.int32).reshape(10, 8)


def stored(values):
    return Tensor(np.array(values, dtype=np.int32)).realize()


def double(x):
    return (x * 2).realize()


# How tinygrad and numpy each take the ith input out of DATA.
SLICES = {
    "flat": (lambda d, i: d.flatten()[2 * i : 2 * i + 2].contiguous(), lambda a, i: a.ravel()[2 * i : 2 * i + 2]),
    "rows": (lambda d, i: d[2 * i : 2 * i + 2].contiguous(), lambda a, i: a[2 * i : 2 * i + 2]),
    "realized": (lambda d, i: d[i].contiguous().realize(), lambda a, i: a[i]),
    "element": (lambda d, i: d[i, 3].contiguous(), lambda a, i: a[i, 3]),
    "column": (lambda d, i: d[:, i].contiguous(), lambda a, i: a[:, i]),
    "transposed": (lambda d, i: d[i : i + 2].contiguous().T, lambda a, i: a[i : i + 2].T),
    "nested": (lambda d, i: d[i:].contiguous()[1].contiguous(), lambda a, i: a[i + 1]),
    "reshaped_tail": (lambda d, i: d[i].contiguous()[2:].reshape(2, 3), lambda a, i: a[i, 2:].reshape(2, 3)),
    "bitcast": (lambda d, i: d[i].bitcast(dtypes.uint16), lambda a, i: a[i].view(np.uint16)),
    "whole_bitcast": (lambda d, i: (d + i).realize().bitcast(dtypes.uint32), lambda a, i: a + i),
    "detached": (lambda d, i: d[i].contiguous().detach(), lambda a, i: a[i]),
    "slice_or_not": (lambda d, i: d[i].contiguous() if i % 2 else d[i].clone(), lambda a, i: a[i]),
    "symbolic": (lambda d, i: d[Variable("i", 0, 9).bind(i)], lambda a, i: a[i]),
    "replicated": (lambda d, i: d.shard(DEVICES).realize()[i].contiguous(), lambda a, i: a[i]),
    "sharded": (lambda d, i: d.shard(DEVICES, 1).realize()[i].contiguous(), lambda a, i: a[i]),
    "sharded_view": (lambda d, i: (d + i).shard(DEVICES, 0).realize().T, lambda a, i: (a + i).T),
    "sharded_flat": (lambda d, i: d[i].shard(DEVICES, 0).realize()[None], lambda a, i: a[i][None]),
}  # fmt: skip


@pytest.mark.parametrize("kind", SLICES)
def test_each_call_reads_its_own_slice(kind):
    (ours, theirs), data, step = SLICES[kind], stored(DATA), TinyJit(double)
    for i in range(5):
        assert step(ours(data, i)).tolist() == (theirs(DATA, i) * 2).tolist()


def test_slices_are_read_when_tinygrad_runs_the_replay():
    data, step = stored(DATA), TinyJit(lambda x: double(x[1:].bitcast(dtypes.uint32).contiguous()))
    for i in range(4):
        with Context(DEBUG=1):
            assert step(data[i].contiguous()).tolist() == (DATA[i, 1:] * 2).tolist()


def test_pruning_keeps_what_reads_a_view_of_an_input():
    data, weight = stored(DATA), stored([1, 2])
    step = TinyJit(lambda x: (double(weight) + x[6:].contiguous()).realize(), prune=True)
    for i in range(5):
        assert step(data[i].contiguous()).tolist() == list(DATA[i, 6:] + [2, 4])
    assert len(step.captured.linear.src) == 1


Pair = collections.namedtuple("Pair", "x y")
PACKINGS = {
    "list": (lambda x: [x], lambda packed: packed[0]),
    "dict": (lambda x: {"x": x, "name": "text"}, lambda packed: packed["x"]),
    "named_tuple": (lambda x: Pair(x, x), lambda packed: packed.y),
    "nested": (lambda x: {"batch": [(1, x)]}, lambda packed: packed["batch"][0][1]),
}


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("kind", PACKINGS)
def test_inputs_may_be_in_containers(kind, by_name):
    (pack, unpack), data = PACKINGS[kind], stored(DATA)
    step = TinyJit(lambda packed: double(unpack(packed)))
    for i in range(5):
        packed = pack(data[i].contiguous())
        assert (step(packed=packed) if by_name else step(packed)).tolist() == list(DATA[i] * 2)


def test_a_variable_may_be_in_a_container():
    data, step = stored(DATA), TinyJit(lambda data, at: double(data[at["row"]]))
    for i in range(5):
        assert step(data, {"row": Variable("i", 0, 9).bind(i)}).tolist() == list(DATA[i] * 2)


def test_overlapping_slices_are_separate_inputs():
    data, step = stored(DATA).flatten(), TinyJit(lambda x, y: (x * 100 + y).realize())
    for i in range(5):
        result = step(data[i : i + 2].contiguous(), y=data[i + 1 : i + 3].contiguous())
        assert result.tolist() == [101 * i + 1, 101 * i + 102]


def test_a_slice_may_be_of_a_tensor_that_the_function_reads():
    data = stored(DATA)
    step = TinyJit(lambda x: (x + data[9]).realize())
    for i in range(5):
        assert step(data[i].contiguous()).tolist() == list(DATA[i] + DATA[9])


def test_an_assignment_to_a_slice_does_what_it_does_without_the_jit():
    def increment(x):
        x.assign(x + 100).realize()

    def run(step):
        data = stored(DATA)
        rows = [data[i].contiguous() for i in range(5)]
        for row in rows:
            step(row)
        return [row.tolist() for row in rows], data.tolist()

    rows, data = run(TinyJit(increment))
    assert rows == (DATA[:5] + 100).tolist() and (rows, data) == run(increment)


def test_an_input_that_has_no_memory_yet_is_written():
    step = TinyJit(lambda out, x: out.assign(x * 2).realize())
    outputs = [Tensor.empty(2, dtype=dtypes.int32) for _ in range(5)]
    for i, out in enumerate(outputs):
        step(out, stored([i, 1]))
    assert [out.tolist() for out in outputs] == [[2 * i, 2] for i in range(5)]


def test_a_result_may_be_an_input_or_a_view_of_it():
    step = TinyJit(lambda x: {"new": double(x), "old": Pair(x, x[1:].contiguous())})
    data = stored(DATA)
    for i in range(5):
        whole, tail = step(data[i].contiguous())["old"]
        assert (whole.tolist(), tail.tolist()) == (list(DATA[i]), list(DATA[i, 1:]))


def test_a_slice_of_the_last_result_may_be_the_next_input():
    @TinyJit
    def step(x):
        first = x.repeat(2).flip(0).contiguous().realize()
        return first.assign(first + x.sum()).realize()

    x, expected = stored([1, 2]), np.array([1, 2])
    for _ in range(6):
        x, expected = step(x)[1:3].contiguous(), (np.tile(expected, 2)[::-1] + expected.sum())[1:3]
    assert x.tolist() == list(expected)


@pytest.mark.parametrize("calls", ["wwaba", "awbaw", "abwab", "aabwb", "wvwva"])
def test_an_input_may_be_a_tensor_that_the_function_also_reaches_by_itself(calls):
    numbers = {"a": 1, "b": 2, "v": 3, "w": 4}
    tensors = {name: stored([number]) for name, number in numbers.items()}
    step = TinyJit(lambda x: (x * 100 + tensors["v"] * 10 + tensors["w"]).realize())
    assert [step(tensors[name]).item() for name in calls] == [numbers[n] * 100 + 34 for n in calls]


def test_an_input_may_be_the_state_that_the_function_updates():
    state, expected = stored([1, 2, 3]), np.array([1, 2, 3])
    step = TinyJit(lambda x: state.assign(state + x.flip(0)).realize())
    for i in range(6):
        step(state if i > 2 else stored([0, 0, 1]))
        expected = expected + (expected[::-1] if i > 2 else [1, 0, 0])
    assert state.tolist() == list(expected)


@pytest.mark.parametrize(
    "calls,traces", [("abcdef", 2), ("aaaaaa", 2), ("ababab", 2), ("aabcab", 3)]
)
def test_the_function_is_captured_again_only_once_after_a_repeated_first_input(calls, traces):
    tensors, traced = {name: stored([ord(name)]) for name in calls}, []
    step = TinyJit(lambda x: traced.append(1) or double(x))
    assert [step(tensors[name]).item() for name in calls] == [2 * ord(name) for name in calls]
    assert len(traced) == traces


@dataclasses.dataclass
class Batch:
    x: Tensor


def fresh():
    return stored([1, 2])


# A function, its first arguments, and arguments that its capture does not fit.
MISFITS = {
    "offset": (double, lambda: [stored(DATA)[0]], lambda: [stored(DATA)[1]]),
    "length": (double, lambda: [stored([1, 2])], lambda: [stored([1, 2, 3])]),
    "object": (lambda batch: double(batch.x), lambda: [Batch(fresh())], lambda: [Batch(fresh())]),
    "keys": (lambda d: (d["a"] - d["b"]).realize(), lambda: [{"a": fresh(), "b": fresh()}], lambda: [{"b": fresh(), "a": fresh()}]),
    "grouping": (lambda p, q: (sum(p) - sum(q)).realize(), lambda: [[fresh()], [fresh(), fresh()]], lambda: [[fresh(), fresh()], [fresh()]]),
    "repeats": (lambda p: (p[0] + p[1] * p[2]).realize(), lambda: [[x := fresh(), x, fresh()]], lambda: [[fresh(), x := fresh(), x]]),
    "sharding": (lambda x: x.sum().realize(), lambda: [stored([1, 2]).shard(DEVICES)], lambda: [stored([1, 2, 3, 4]).shard(DEVICES, 0)]),
    "constant": (lambda x, p: (x + p[0][0]).realize(), lambda: [fresh(), [[Tensor(1)]]], lambda: [fresh(), [[Tensor(2)]]]),
}  # fmt: skip


@pytest.mark.parametrize("kind", MISFITS)
def test_arguments_that_the_capture_does_not_fit_are_refused(kind):
    function, first, other = MISFITS[kind]
    step = TinyJit(function)
    for _ in range(2):
        step(*first())
    with pytest.raises(JitError, match="mismatch"):
        step(*other())


def test_a_method_keeps_working_on_its_own_object():
    class Model:
        def __init__(self, weight):
            self.weight, self.cycle = stored([weight]), self

        @TinyJit
        def __call__(self, x):
            return (x * self.weight).realize()

    model = Model(3)
    assert [model(stored([i])).item() for i in range(4)] == [0, 3, 6, 9]
    with pytest.raises(JitError, match="argument 0 holds other tensors"):
        Model(4)(stored([1]))


def test_a_pickled_jit_takes_slices_and_keeps_its_checks():
    data, step = stored(DATA), TinyJit(lambda x: (double(x), x))
    for i in range(3):
        step(data[i].contiguous())
    loaded = pickle.loads(pickle.dumps(step))
    with pytest.raises(JitError, match="mismatch"):
        loaded(data.flatten()[:9].contiguous())
    assert [x.tolist() for x in loaded(data[7].contiguous())] == [list(DATA[7] * 2), list(DATA[7])]
