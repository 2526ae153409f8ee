"""Which op `scaled_dot_product_attention` is traced as, for CUDA tensors.

PyTorch asks the GPU and its libraries, so a machine without one could not trace the job's graph. This
choice needs only the compute capability. It follows PyTorch's switches, gives eager's strides, and
picks only an op that eager can run, as it must while the daemon is away.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._dispatch.python import enable_python_dispatcher
from torch.nn import functional as F

from uopd.torch.decompositions import python_kernels

aten = torch.ops.aten

_OP, _KEY = aten.scaled_dot_product_attention.default, DispatchKey.CompositeImplicitAutograd
_HALVES = (torch.float16, torch.bfloat16)


def for_tracing(values: Iterable[Any]) -> contextlib.AbstractContextManager[None]:
    """Applies the choice, unless none of a call's or a graph's `values` is on a GPU."""
    is_on_gpu = any(isinstance(x, Tensor) and x.is_cuda for x in values)
    return python_kernels({(_OP, _KEY): _attend} if is_on_gpu else {})


@contextlib.contextmanager
def in_eager_too(device: torch.device) -> Iterator[None]:
    """For the calls that a dry run makes between graphs."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(python_kernels({(_OP, _KEY): _attend}))
            stack.enter_context(enable_python_dispatcher())
        yield


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    inputs, mask, options = (query, key, value), attn_mask, {"scale": scale}
    is_valid = all(x.device == query.device and x.dtype == query.dtype for x in inputs)
    is_valid &= mask is None or mask.dtype in (torch.bool, torch.float32, query.dtype)
    if not query.is_cuda or not is_valid or any(x.is_nested or x.dim() < 2 for x in inputs):
        # PyTorch's own kernel rejects an invalid call before it asks the GPU anything.
        options["enable_gqa"] = enable_gqa
        return _OP._op_dk(_KEY, *inputs, mask, dropout_p, is_causal, **options)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, query.new_zeros(()), -torch.inf)
    needs_total = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    match _choose(query, key, value, mask, is_causal, enable_gqa):
        case "flash":
            depth = query.shape[-1]
            if margin := -depth % 8:
                inputs = (
                    F.pad(query, [0, margin]),
                    F.pad(key, [0, margin]),
                    F.pad(value, [0, margin]),
                )
                options["scale"] = 1 / torch.sym_sqrt(depth) if scale is None else scale
            out = aten._scaled_dot_product_flash_attention(*inputs, dropout_p, is_causal, **options)
            return out[0][..., :depth] if margin else out[0]
        case "cudnn":
            arguments = (*inputs, mask, needs_total, dropout_p, is_causal)
            return aten._scaled_dot_product_cudnn_attention(*arguments, **options)[0]
        case "efficient":
            if mask is not None:
                needs_total |= torch.is_grad_enabled() and mask.requires_grad
                mask = _aligned(mask).expand(*query.shape[:3], key.shape[2])
            arguments = (*inputs, mask, needs_total, dropout_p, is_causal)
            return aten._scaled_dot_product_efficient_attention(*arguments, **options)[0]
    options["enable_gqa"] = enable_gqa
    return aten._scaled_dot_product_attention_math(*inputs, mask, dropout_p, is_causal, **options)[
        0
    ]


def _aligned(mask: Tensor) -> Tensor:
    """The memory-efficient kernel reads rows of a mask that start at multiples of 8 elements."""
    is_known = torch.fx.experimental.symbolic_shapes.statically_known_true
    if all(is_known(stride % 8 == 0) for stride in mask.stride()[:-1]) and mask.stride(-1) == 1:
        return mask
    length = mask.shape[-1]
    return F.pad(mask, [0, 8 - length % 8])[..., :length]


def _choose(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, may_group: bool
) -> str:
    major, minor = torch.cuda.get_device_capability(q.device)
    switches, depth = torch.backends.cuda, q.shape[-1]
    is_dense = all(x.dim() == 4 and x.numel() > 0 and x.stride(-1) == 1 for x in (q, k, v))
    if is_dense and q.shape[0] == k.shape[0] == v.shape[0] and k.shape[1] == v.shape[1]:
        is_grouped = q.shape[1] != k.shape[1]
        heads_fit = not is_grouped or (may_group and q.shape[1] % k.shape[1] == 0)
        is_half = heads_fit and q.dtype in _HALVES and depth == k.shape[-1]
        is_square = not is_causal or q.shape[2] == k.shape[2]
        deepest = 192 if minor and q.requires_grad else 256
        fits_flash = is_half and mask is None and is_square and depth == v.shape[-1] <= deepest
        if fits_flash and switches.flash_sdp_enabled():
            return "flash"
        unit = 16 // q.itemsize
        is_aligned = depth == k.shape[-1] and depth % unit == 0 and v.shape[-1] % unit == 0
        mask_fits = mask is None or (mask.dtype == q.dtype and mask.stride(-1) == 1)
        is_usual = is_aligned and mask_fits
        fits_cudnn = is_half and is_usual and max(depth, v.shape[-1]) <= 128 and k.shape[2] > 1
        fits_cudnn = fits_cudnn and (mask is None or (mask.dim() == 4 and not mask.requires_grad))
        fits_cudnn = fits_cudnn and switches.cudnn_sdp_enabled()
        if fits_cudnn and major in (9, 10):
            return "cudnn"
        fits_efficient = is_usual and not is_grouped and q.dtype in (*_HALVES, torch.float32)
        if fits_efficient and switches.mem_efficient_sdp_enabled():
            return "efficient"
        if fits_cudnn and not switches.math_sdp_enabled():
            return "cudnn"
    if not switches.math_sdp_enabled():
        raise RuntimeError("No available kernel. Aborting execution.")
    return "math"
