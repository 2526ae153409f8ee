"""Runs PyTorch's own OpInfo samples through the backend, and compares them with eager."""

from collections import Counter

import torch
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tests.pytorch import fenced
from tests.pytorch.opinfo_exceptions import explanation
from uopd.errors import UnsupportedError, UopdError
from uopd.torch import nodes
from uopd.torch.compiled_graph import CompiledGraph
from uopd.torch.decompositions import decompositions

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


def run_sample(op, sample, dtype, dynamic):
    """The outcome, and what went wrong."""
    function, tensors = as_function(op, sample)
    try:
        expected = results_and_gradients(function, tensors)
    except Exception:  # noqa: BLE001
        return "refused by PyTorch", ""
    is_random = is_running = False

    def compiler(module, inputs):
        nonlocal is_random
        is_random |= any(map(nodes.is_random, module.graph.nodes))
        graph = CompiledGraph(module, inputs)

        def run(arguments):
            nonlocal is_running
            is_running = True
            return graph(arguments)

        run._boxed_call = True
        return run

    try:
        compiled = aot_function(
            function, compiler, decompositions=decompositions(), dynamic=dynamic
        )
        if dynamic and all(x.is_cpu for x in tensors) and "as_strided" not in op.name:
            with fenced.outputs():
                actual = results_and_gradients(compiled, list(map(fenced.copy_of, tensors)))
        else:
            actual = results_and_gradients(compiled, tensors)
        if is_random or "empty" in op.name:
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
        if not is_running and not isinstance(error, UopdError):
            return "refused by PyTorch", ""
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        return "failed", f"{cause[:300]} on {sample.summary()[:400]}"
    return "passed", ""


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
    counts = Counter()
    for sample in spread_over(samples, options.samples):
        outcome, cause = run_sample(op, sample, dtype, options.dynamic)
        if outcome == "failed" and (reason := explanation(op.full_name, cause)):
            outcome, cause = "explained", reason
        if outcome != "passed" and cause and not counts[outcome]:
            print(f"{op.full_name} {dtype}: {outcome}: {cause}", flush=True)
        counts[outcome] += 1
        if counts["left to eager"] > 1 and not counts["passed"]:
            break  # The op has no lowering.
    return counts


def run(options):
    """Prints the counts, even if it is interrupted. True if no mismatch is unexplained."""
    samples, ops = Counter(), Counter()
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
            worst = (
                "failed",
                "explained",
                "as near to float64 as eager",
                "left to eager",
                "passed",
            )
            ops.update(([outcome for outcome in worst if counts[outcome]] or list(counts))[:1])
    finally:
        for name, counts in (("samples", samples), ("ops", ops)):
            print(
                f"OpInfo {name}:",
                ", ".join(f"{n} {outcome}" for outcome, n in counts.most_common()),
            )
    return samples["passed"] > 0 and not samples["failed"]
