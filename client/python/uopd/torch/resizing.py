"""`interpolate` without antialiasing, reading the elements that eager's kernels read.

Eager's kernels ignore the given scale on an axis whose length stays the same, or for `nearest`
doubles, as happens to 4 elements with a scale of 1.2. Which of them do so depends on the mode, the
device and even the sizes, and differs between a result and its gradient. PyTorch's decompositions
always use the scale.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format

aten = torch.ops.aten

Scales = list[float | None]

_NEAREST = (aten.upsample_nearest1d, aten.upsample_nearest2d, aten.upsample_nearest3d)
_NEAREST_EXACT = (
    aten._upsample_nearest_exact1d,
    aten._upsample_nearest_exact2d,
    aten._upsample_nearest_exact3d,
)
_LINEAR = (aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d)
_CUBIC = aten.upsample_bicubic2d


def _uses_general_kernel(x: Tensor, size: Sequence[int]) -> bool:
    """Whether the CPU's forward kernel for `nearest` is the one for any layout and rank."""
    if not x.is_cpu or len(size) == 1:
        return x.is_cpu
    layout = torch.channels_last if len(size) == 2 else torch.channels_last_3d
    if x.is_contiguous(memory_format=layout) and x.shape[1] > 3:
        return False
    return len(size) == 3 or bool(size[0] + size[1] > 128)


def _scales_in_effect(
    op: Any, x: Tensor, size: Sequence[int], scales: Scales, backward: bool
) -> Scales:
    """The scales, with None for those that eager ignores."""
    lengths = list(zip(x.shape[2:], size, strict=True))

    def without(*ratios: int) -> Scales:
        return [
            None if scale and scale % 1 and any(new == n * old for n in ratios) else scale
            for scale, (old, new) in zip(scales, lengths, strict=True)
        ]

    def without_if_all_stay() -> Scales:
        ignored = without(1)
        return ignored if ignored != scales and all(a == b for a, b in lengths) else scales

    if not x.is_cpu:
        if op in _LINEAR or op is _CUBIC or (backward and len(size) == 2):
            return without_if_all_stay()
        return without(1) if len(size) == 2 else scales
    if op in _NEAREST:
        ignored = without(1, 2)
        is_ignored = backward or ignored == scales or not _uses_general_kernel(x, size)
        return ignored if is_ignored else scales
    if op in _LINEAR:
        return without(1)
    return without_if_all_stay() if op is _CUBIC and backward else scales


def _nearest(
    x: Tensor, size: Sequence[int], scales: Scales, is_exact: bool, is_general: bool
) -> Tensor:
    """Rounds each step as eager does, since a position near a whole number decides an element."""
    dtype = torch.float64 if is_general and x.dtype == torch.float64 else torch.float32
    indices = []
    for axis, (old, new, scale) in enumerate(zip(x.shape[2:], size, scales, strict=True)):
        if scale and scale > 0:
            step = x.new_full((), 1 / scale, dtype=dtype)
        else:
            step = x.new_full((), old, dtype=dtype) / x.new_full((), new, dtype=dtype)
        position = torch.arange(new, device=x.device).to(dtype)
        if is_exact and is_general:  # This kernel finds the centre by one fused multiply-add.
            centre = ((position.double() + 0.5) * step.double() - 0.5).to(dtype)
            position = centre.clamp(min=0).double() + 0.5
        else:
            position = (position + 0.5 if is_exact else position) * step
        index = position.float().long().clamp(max=old - 1)
        indices.append(index.view(-1, *[1] * (len(size) - 1 - axis)))
    # The gradient of 16-bit floats is summed in float32.
    wide = x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
    y = aten._unsafe_index(wide, [None, None, *indices]).to(x.dtype)
    return y.contiguous(memory_format=suggest_memory_format(x))


def _resize(op: Any, x: Tensor, size: Sequence[int], *args: Any, **options: Any) -> Tensor:
    names = [each.name for each in op.default._schema.arguments][2:]
    given = dict(zip(names, args, strict=False)) | options
    scales = [given.get(name) for name in names[-len(size) :]]
    is_nearest, is_exact = op not in (*_LINEAR, _CUBIC), op in _NEAREST_EXACT

    def resized(scales: Scales, is_general: bool) -> Tensor:
        if is_nearest:
            return _nearest(x, size, scales, is_exact, is_general)
        return decomposition_table[op.default](x, size, given["align_corners"], *scales)

    rounds_otherwise = is_exact or (is_nearest and x.dtype == torch.float64)
    forward = (
        _scales_in_effect(op, x, size, scales, backward=False),
        rounds_otherwise and _uses_general_kernel(x, size),
    )
    if not (x.requires_grad and torch.is_grad_enabled()):
        return resized(*forward)
    backward = (_scales_in_effect(op, x, size, scales, backward=True), False)
    y = resized(*backward)
    if forward != backward:
        with torch.no_grad():  # This replaces the values and keeps the gradient.
            y.copy_(resized(*forward))
    return y


def _resize_by_size_or_scales(op: Any, x: Tensor, size: Any, *args: Any) -> Tensor:
    *aligned, scales = args
    size = upsample_compute_output_size(x.shape, size, scales)
    return _resize(op, x, size, *aligned, *(scales or ()))


DECOMPOSITIONS: dict[Any, Callable[..., Tensor]] = {
    overload: functools.partial(function, op)
    for op in (*_NEAREST, *_NEAREST_EXACT, *_LINEAR, _CUBIC)
    for overload, function in ((op.default, _resize), (op.vec, _resize_by_size_or_scales))
}
