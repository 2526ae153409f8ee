"""Which device computes each node, and how precisely PyTorch's settings ask it to multiply."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import fx

from uopd.torch.nodes import aten, example, is_mutation, is_random, is_view, tensors_of

_COPIES = (aten._to_copy, aten.copy, aten.copy_, torch.ops.prims.device_put)
_CONVOLUTIONS = (aten.convolution, aten.convolution_backward)
_PRODUCTS = (aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.addbmm)


class Place(NamedTuple):
    device: torch.device
    tf32: bool | None  # Whether float32 factors may be rounded; None if there are none.

    def suits(self, other: Place) -> bool:
        """Whether one program can do the work of both."""
        return self.device == other.device and {self.tf32, other.tf32} != {True, False}


def place_of(node: fx.Node, exact: Collection[fx.Node]) -> Place:
    """`exact` has the nodes, other than products and convolutions, that TF32 must not reach."""
    device = device_of(node)
    assert device is not None
    if device.type != "cuda":
        return Place(device, None)
    return Place(device, False if node in exact else _allows_tf32(node))


def tf32_settings() -> tuple[bool, bool]:
    """Whether PyTorch now allows TF32 for products, and for convolutions."""
    products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    return products.fp32_precision == "tf32", convolutions.fp32_precision == "tf32"


def follows_tf32_settings(node: fx.Node) -> bool:
    """Whether it is a product, a convolution or attention on a GPU."""
    op = getattr(node.target, "overloadpacket", None)
    return _multiplies(op) and any(x.is_cuda for x in tensors_of(node))


@functools.cache
def _multiplies(op: Any) -> bool:
    return op in (*_PRODUCTS, *_CONVOLUTIONS) or "attention" in str(op) or "grouped_mm" in str(op)


def device_of(node: fx.Node) -> torch.device | None:
    """None if there is no one device. A GPU's op may read tensors of the host."""
    made = {x.device for x in tensors_of(node)}
    read = {x.device for source in node.all_input_nodes for x in tensors_of(source)}
    gpus = {device for device in made | read if device.type != "cpu"}
    if len(gpus) > 1 or (gpus and made and gpus != made):
        return None
    return gpus.pop() if gpus else torch.device("cpu")


def is_host_scalar(tensor: Any, device: torch.device) -> bool:
    """Whether a program on `device` takes the tensor by value."""
    is_scalar = tensor.dim() == 0 and not tensor.is_complex()
    return device.type != "cpu" and tensor.device.type == "cpu" and is_scalar


def is_transfer(node: fx.Node) -> bool:
    """A copy between devices. It computes nothing, and PyTorch makes it."""
    if getattr(node.target, "overloadpacket", None) not in _COPIES:
        return False
    device = example(node).device
    sources = [x for source in node.all_input_nodes for x in tensors_of(source)]
    return any(x.device != device and not is_host_scalar(x, device) for x in sources)


def is_pinning(node: fx.Node) -> bool:
    """An op whose result is in pinned memory, which only PyTorch can allocate."""
    return bool(node.kwargs.get("pin_memory")) or node.target is aten._pin_memory.default


def move_scalars_to_their_users(graph: fx.Graph, compiled: Collection[fx.Node]) -> None:
    """Has a GPU compute the host's scalars that only it reads, so that they split no program."""
    for node in reversed(graph.nodes):
        value = example(node)
        if node not in compiled or not isinstance(value, torch.Tensor) or value.dim():
            continue
        if is_view(node) or is_mutation(node):
            continue
        devices = {device_of(user) if user in compiled else None for user in node.users}
        if len(devices) != 1 or (device := devices.pop()) is None:
            continue
        sources = [x for source in node.all_input_nodes for x in tensors_of(source)]
        if all(is_host_scalar(x, device) for x in (value, *sources)) and not is_random(node):
            with value.fake_mode:
                node.meta["val"] = torch.empty((), dtype=value.dtype, device=device)


def _allows_tf32(node: fx.Node) -> bool | None:
    if not follows_tf32_settings(node) or example(node.all_input_nodes[0]).dtype != torch.float32:
        return None
    op, (for_products, for_convolutions) = node.target.overloadpacket, tf32_settings()
    if op in _CONVOLUTIONS and torch.backends.cudnn.enabled:
        weight = example(node.args[1 if op is aten.convolution else 2])
        is_depthwise = weight.shape[1] == 1 and node.args[8 if op is aten.convolution else 9] != 1
        if not is_depthwise:
            return for_convolutions
    return for_products
