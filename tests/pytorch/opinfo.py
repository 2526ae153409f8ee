"""Runs PyTorch's own OpInfo samples through the backend, and compares values, strides and errors."""

import contextlib
import gc
import logging
import traceback
from collections import Counter
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import uopd
from tests.pytorch import fenced
from tests.pytorch.agreement import assert_same_strides
from tests.pytorch.opinfo_exceptions import explanation
from uopd.errors import UnsupportedError, UopdError
from uopd.torch import aot, calls, movement, nodes

BY_A_CALL = "passed with a call between programs"
TOLERANCES = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,
    torch.float16: 1e-2,
    torch.bfloat16: 5e-2,
}


def spread_over(samples, most):
    if not most or len(samples) <= most:
        return samples
    return [samples[(2 * i + 1) * len(samples) // (2 * most)] for i in range(most)]


def channels_last(rank):
    return [0, *range(2, rank), 1] if rank > 3 else None


def reversed_axes(rank):
    return list(reversed(range(rank))) if rank > 1 else None


def laid_out(x, layout):
    """The same values, with the axes in memory in the order that `layout` gives for the rank."""
    order = layout and x.layout == torch.strided and layout(x.dim())
    if not order:
        return x
    copy = x.new_empty_strided(x.shape, movement.dense_strides(x.shape, order))
    return copy.copy_(x.detach()).requires_grad_(x.requires_grad)


def in_each_layout(op, samples):
    """Each sample as it is, and then channels-last and permuted where its ranks allow."""
    cases = [(sample, None) for sample in samples]
    for layout in (channels_last, reversed_axes):
        for sample in samples:
            if any(layout(x.dim()) for x in as_function(op, sample)[1]):
                cases.append((sample, layout))
    return cases


def as_function(op, sample):
    """The op as a function of the sample's tensors alone."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        x, args, options = tree_unflatten(
            [given.get(*each) for each in enumerate(leaves)], structure
        )
        return tree_leaves(op.op(x, *args, **options))

    return function, [leaves[i] for i in places]


def results_and_gradients(function, tensors):
    results = list(function(*tensors))
    outputs = [y for y in results if getattr(y, "requires_grad", False)]
    inputs = [x for x in tensors if x.requires_grad]
    if not outputs or not inputs:
        return results
    generator = torch.Generator().manual_seed(0)
    weights = [torch.rand(y.shape, generator=generator).to(y) for y in outputs]
    return results + list(torch.autograd.grad(outputs, inputs, weights, materialize_grads=True))


def is_as_exact_as_eager(function, tensors, actual, expected):
    """Whether each result is within four times eager's own error, by the same op in float64."""
    wide = [
        x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x
        for x in tensors
    ]
    for ours, theirs, exact in zip(
        actual, expected, results_and_gradients(function, wide), strict=True
    ):
        if torch.allclose(ours, theirs, 1e-4, 1e-4, equal_nan=True):
            continue
        errors = [(y - exact).where(y != exact, 0).abs().max() for y in (ours, theirs)]
        if not ours.is_floating_point() or not errors[0] <= 4 * errors[1]:
            return False
    return all(
        a.shape == b.shape and a.dtype == b.dtype for a, b in zip(actual, expected, strict=True)
    )


@contextlib.contextmanager
def watching_graphs():
    """Yields the graphs that the backend is given, and those of them that have been called."""
    made, called = [], []

    class Watched(aot.CompiledGraph):
        def __init__(self, module, *args, **options):
            made.append(module.graph)
            super().__init__(module, *args, **options)

        def __call__(self, arguments):
            called.append(self)
            return super().__call__(arguments)

    torch._dynamo.reset()
    with mock.patch.object(aot, "CompiledGraph", Watched):
        yield made, called


def described(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def run_sample(op, sample, layout, dtype, dynamic):
    """The outcome, and what went wrong."""
    function, tensors = as_function(op, sample)
    tensors = [laid_out(x, layout) for x in tensors]
    is_fenced = dynamic and all(x.is_cpu for x in tensors) and "as_strided" not in op.name
    try:
        count = len(function(*tensors))  # PyTorch promises no strides for the gradients after them.
        expected = results_and_gradients(function, tensors)
    except Exception:  # noqa: BLE001
        return "refused by PyTorch", ""
    try:
        with watching_graphs() as (made, called):
            compiled = torch.compile(function, backend="uopd", fullgraph=True, dynamic=dynamic)
            with fenced.outputs() if is_fenced else contextlib.nullcontext():
                inputs = list(map(fenced.copy_of, tensors)) if is_fenced else tensors
                actual = results_and_gradients(compiled, inputs)
        if made and not called:
            return "left to eager", "eager rejected the call on stand-ins"
        assert_same_strides(actual[:count], expected[:count])
        if "empty" in op.name or any(nodes.is_random(x) for graph in made for x in graph.nodes):
            assert [(y.shape, y.dtype) for y in actual] == [(y.shape, y.dtype) for y in expected]
            return "random or undefined, with the right shape", ""
        tolerance = TOLERANCES.get(dtype, 1e-4)
        try:
            torch.testing.assert_close(
                actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True
            )
        except AssertionError:
            if not is_as_exact_as_eager(function, tensors, actual, expected):
                raise
            return "as near to float64 as eager", "they differ by rounding"
    except UnsupportedError as error:
        return "left to eager", str(error)
    except Exception as error:  # noqa: BLE001
        is_tracing = isinstance(error, torch._dynamo.exc.TorchDynamoException)
        if is_tracing and not is_ours(error):
            return "refused by PyTorch", described(error)[:150]
        name = layout.__name__ if layout else "as given"
        return "failed", f"{described(error)} on {sample.summary()[:400]}, {name}"
    has_call = any(calls.is_call(node) for graph in made for node in graph.nodes)
    return BY_A_CALL if has_call else "passed", ""


def is_ours(error):
    """Whether an error of tracing began in the backend's own code."""
    while inner := getattr(error, "inner_exception", None) or error.__cause__:
        error = inner
    frames = traceback.extract_tb(error.__traceback__)
    is_raised_here = bool(frames) and frames[-1].filename.startswith(uopd.__path__[0])
    return isinstance(error, UopdError) or is_raised_here


def run_error_sample(op, sample):
    """Eager's error must have its type. Tracing and programs have words of their own."""
    function, tensors = as_function(op, sample)
    try:
        function(*tensors)
        return "accepted by eager", ""
    except Exception as error:  # noqa: BLE001
        expected = error
    with watching_graphs() as (made, called):
        try:
            torch.compile(function, backend="uopd", dynamic=False)(*tensors)
        except UnsupportedError as error:
            return "left to eager", str(error)
        except Exception as error:  # noqa: BLE001
            if type(error) is type(expected) and str(error).startswith(str(expected)):
                return "passed", ""
            if isinstance(error, type(expected)) and (called or not made):
                return "of eager's type, in other words", ""
            return "failed", f"{described(error)} in place of {described(expected)}"
    return "failed", f"no error in place of {described(expected)}"


def run_errors(op, options):
    """A GPU's failed assertion would end the process, so these run only on the CPU."""
    counts = Counter()
    if op.error_inputs_func is None or options.device != "cpu":
        return counts
    for each in spread_over(list(op.error_inputs("cpu")), options.samples):
        outcome, cause = run_error_sample(op, each.sample_input)
        if cause:
            print(f"{op.full_name} error sample: {outcome}: {cause}", flush=True)
        counts[outcome] += 1
    return counts


def run_op(op, dtype, options):
    gradients = (
        options.gradients
        and op.supports_autograd
        and dtype in op.supported_backward_dtypes(options.device)
    )
    torch.manual_seed(0)
    samples = list(
        op.sample_inputs(options.device, dtype, requires_grad=gradients and dtype.is_floating_point)
    )
    if "fractional_max_pool" in op.name:  # Given its random numbers, its values can be compared.
        for sample in samples:
            shape = (*sample.input.shape[:2], int(op.name[-2]))
            sample.kwargs.setdefault("_random_samples", torch.rand(shape).to(sample.input.detach()))
    counts = Counter()
    for sample, layout in spread_over(in_each_layout(op, samples), options.samples):
        outcome, cause = run_sample(op, sample, layout, dtype, options.dynamic)
        if outcome == "failed" and (reason := explanation(op.full_name, cause)):
            outcome, cause = "explained", reason
        if outcome != "passed" and cause and not counts[outcome]:
            print(f"{op.full_name} {dtype}: {outcome}: {cause}", flush=True)
        counts[outcome] += 1
        if counts["left to eager"] > 1 and not counts["passed"]:
            break  # The op has no lowering.
    return counts


def without_seeding(op, *args, **options):
    """Replaces OpInfo's wrapper of random ops, which Dynamo cannot trace."""
    return op(*args, **options)


@mock.patch.object(common_methods_invocations, "wrapper_set_seed", without_seeding)
def run(options):
    """Prints the counts, even if it is interrupted. True if no mismatch is unexplained."""
    samples, ops, errors = Counter(), Counter(), Counter()
    logging.getLogger("torch._subclasses.fake_tensor").disabled = True  # It logs each error.
    gc.freeze()  # Otherwise collections spend their time on OpInfo's own objects.
    part, parts = map(int, options.part.split("/"))
    try:
        for op in op_db[part - 1 :: parts]:
            if options.names and not {op.name, op.full_name} & set(options.names):
                continue
            counts = Counter()
            for dtype in [getattr(torch, name) for name in options.dtypes.split(",")]:
                if dtype in op.supported_dtypes(options.device):
                    counts += run_op(op, dtype, options)
            samples += counts
            errors += run_errors(op, options)
            worst = (
                "failed",
                "explained",
                "as near to float64 as eager",
                "left to eager",
                BY_A_CALL,
                "passed",
            )
            ops.update(([outcome for outcome in worst if counts[outcome]] or list(counts))[:1])
    finally:
        gc.unfreeze()
        for name, counts in (("samples", samples), ("ops", ops), ("error samples", errors)):
            print(
                f"OpInfo {name}:",
                ", ".join(f"{n} {outcome}" for outcome, n in counts.most_common()),
            )
    return (
        samples["passed"] + samples[BY_A_CALL] > 0
        and not samples["failed"]
        and not errors["failed"]
    )
