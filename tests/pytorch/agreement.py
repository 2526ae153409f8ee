"""Compares a function or a module under the backend with itself in eager PyTorch."""

import copy

import pytest
import torch
from torch.utils._pytree import tree_leaves

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]


def outputs_and_gradients(function, inputs, parameters=(), **named):
    outputs = [y for y in tree_leaves(function(*inputs, **named)) if isinstance(y, torch.Tensor)]
    wanted = [x for x in (*inputs, *parameters) if getattr(x, "requires_grad", False)]
    differentiable = [y for y in outputs if y.requires_grad]
    if not differentiable:
        return outputs
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(y.shape, generator=generator).to(y) for y in differentiable]
    return [*outputs, *torch.autograd.grad(differentiable, wanted, weights, materialize_grads=True)]


def assert_close(actual, expected, tolerance):
    """Within `tolerance` of each tensor's largest element, which allows for cancellation in sums."""
    for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if theirs.is_complex():
            ours, theirs = (torch.view_as_real(x.resolve_conj()) for x in (ours, theirs))
        finite = theirs.detach().double().nan_to_num(0, 0, 0).abs()
        scale = max(float(finite.max()) if finite.numel() else 0, 1) * theirs.is_floating_point()
        torch.testing.assert_close(
            ours,
            theirs,
            rtol=0,
            atol=tolerance * scale,
            equal_nan=True,
            msg=f"result {i}: {{}}".format,
        )


def assert_same_strides(actual, expected):
    for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if isinstance(theirs, torch.Tensor) and theirs.layout == torch.strided and theirs.numel():
            # A view cannot be copied into another layout. Its axes of length 1 address nothing.
            axes = [i for i, n in enumerate(theirs.shape) if n > 1 or not theirs._is_view()]
            assert all(ours.stride(axis) == theirs.stride(axis) for axis in axes), (
                f"result {i} of shape {list(ours.shape)} has the strides {ours.stride()}, "
                f"and not {theirs.stride()}"
            )


class Twins:
    """A function or a module, and a compiled copy of it."""

    def __init__(self, function, **options):
        self.eager, self.twin = function, copy.deepcopy(function)
        self.compiled = torch.compile(self.twin, backend="uopd", **{"fullgraph": True, **options})

    def check(self, *inputs, tolerance=1e-4, **named):
        """Of outputs, gradients, and a module's buffers afterwards."""
        results = []
        for function, owner in ((self.compiled, self.twin), (self.eager, self.eager)):
            module = owner if isinstance(owner, torch.nn.Module) else torch.nn.Identity()
            found = outputs_and_gradients(function, inputs, module.parameters(), **named)
            results.append([*found, *module.buffers()])
        assert_close(*results, tolerance)


def check(function, *inputs, **options):
    Twins(function).check(*inputs, **options)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)
