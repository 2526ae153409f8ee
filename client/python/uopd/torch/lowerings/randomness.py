"""Random tensors and dropout, from Threefry under a key that PyTorch's generator gives each call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from uopd.errors import UnsupportedError
from uopd.torch.expr import Expr, Graph, Operand, compute_type
from uopd.torch.lowerings.reductions import argmax
from uopd.torch.lowerings.sorting import first_in_order
from uopd.torch.lowerings.table import Call, Result, aten, lowers
from uopd.torch.seeded_dropout import SEEDS, kept_at
from uopd.torch.sizes import Size
from uopd.v1.graph_pb2 import Node


def _bits(graph: Graph, shape: Sequence[Size], options: dict[str, Any]) -> Expr:
    if options.get("generator") is not None:
        raise UnsupportedError("with a generator of its own")
    graph.random_draws += 1
    key = graph.scalar(graph.random_draws, torch.uint64).apply(Node.THREEFRY, graph.seed).stored()
    counter, stride = graph.scalar(0, torch.int64), 1
    for axis in reversed(range(len(shape))):
        counter, stride = counter + graph.positions(shape, axis) * stride, stride * shape[axis]
    return counter.to(torch.uint64).apply(Node.THREEFRY, key)


def _uniform(op: Call, dtype: torch.dtype, options: dict[str, Any]) -> Expr:
    """In [0, 1), with no more digits than `dtype` holds."""
    digits = 1 - round(math.log2(torch.finfo(dtype).eps))
    bits = _bits(op.graph, op.shape, options) >> (64 - digits)
    return (
        bits.to(torch.int32 if digits < 32 else torch.int64).to(compute_type(dtype)) * 2.0**-digits
    )


@lowers(aten.rand, aten.rand_like)
def rand(op: Call, *args: Any, **options: Any) -> Expr:
    return _uniform(op, op.dtype, options)


@lowers(aten.uniform)
def uniform(op: Call, x: Expr, low: float, high: float, **options: Any) -> Expr:
    return _uniform(op, op.dtype, options) * (high - low) + low


@lowers(aten.normal)
def normal_around(op: Call, mean: Operand, deviation: Operand, *shape: Any, **options: Any) -> Expr:
    if isinstance(deviation, Expr):
        op.graph.refuse(
            ~(deviation >= 0), RuntimeError, "normal expects all elements of std >= 0.0"
        )
    draw = randn(op, **options)
    return draw * draw.like(deviation) + draw.like(mean)


@lowers(aten.randn, aten.randn_like)
def randn(op: Call, *args: Any, **options: Any) -> Expr:
    """By the Box-Muller transform."""
    radius, turn = (_uniform(op, compute_type(op.dtype), options) for _ in range(2))
    return ((1 - radius).log() * -2).sqrt() * (turn * (2 * math.pi)).apply(Node.COS)


@lowers(aten.normal_functional)
def normal(op: Call, x: Expr, mean: float, deviation: float, **options: Any) -> Expr:
    return randn(op, **options) * deviation + mean


@lowers(aten.exponential)
def exponential(op: Call, x: Expr, rate: float, **options: Any) -> Expr:
    """Never 0, as sampling divides by it."""
    dtype = compute_type(op.dtype)
    return (1 - _uniform(op, dtype, options)).log().minimum(-torch.finfo(dtype).eps / 4) / -rate


@lowers(aten.log_normal)
def log_normal(op: Call, x: Expr, mean: float, deviation: float, **options: Any) -> Expr:
    return normal(op, x, mean, deviation, **options).exp()


@lowers(aten.cauchy)
def cauchy(op: Call, x: Expr, median: float, width: float, **options: Any) -> Expr:
    angle = (_uniform(op, compute_type(op.dtype), options) - 0.5) * math.pi
    return angle.apply(Node.TAN) * width + median


@lowers(aten.geometric)
def geometric(op: Call, x: Expr, chance: float, **options: Any) -> Expr:
    waits = (1 - _uniform(op, torch.float64, options)).log() / math.log1p(-chance)
    return waits.apply(Node.FLOOR) + 1


@lowers(aten.randperm)
def permutation(op: Call, length: Size, **options: Any) -> Expr:
    return first_in_order(_bits(op.graph, op.shape, options).bitcast(torch.int64), length)


@lowers(aten.multinomial)
def multinomial(op: Call, weights: Expr, count: Size, replaces: bool, **options: Any) -> Expr:
    """A race, in which each category waits for an exponential time at the rate of its weight."""
    weights = weights.widen()
    is_bad = ~(weights >= 0) | weights.eq(math.inf) | weights.sum([-1]).eq(0)
    op.graph.refuse(is_bad, RuntimeError, "the weights are not a distribution")
    if not replaces and count != 1:
        draws, categories = (op.graph.scalar(n, torch.int64) for n in (count, weights.shape[-1]))
        op.graph.refuse(draws > categories, RuntimeError, "more draws than categories")
    weights = weights.unsqueeze(-2)
    if replaces:
        weights = weights.expand((*op.shape, weights.shape[-1]))
    race = Call(op.graph, [Result(weights.shape, weights.dtype)])
    speeds = weights / exponential(race, weights, 1, **options)
    if replaces or count == 1:
        return argmax(op, speeds, -1)
    return first_in_order(speeds, count, descending=True)


@lowers(aten.randint.default, aten.randint.low)
def randint(op: Call, *args: Any, **options: Any) -> Expr:
    low, high = (0, *args[:-1])[-2:]
    return (_bits(op.graph, op.shape, options) % (high - low)).to(torch.int64) + low


@lowers(aten.randint_like.default, aten.randint_like.low_dtype)
def randint_like(op: Call, x: Expr, *ends: Size, **options: Any) -> Expr:
    return randint(op, *ends, x.shape, **options)


@lowers(aten.bernoulli)
def bernoulli(op: Call, x: Expr, chance: Operand = None, **options: Any) -> Expr:
    draw = _uniform(op, torch.float32, options)
    chance = x if chance is None else chance
    if isinstance(chance, Expr):
        is_valid = (chance >= 0) & (chance <= 1)
        op.graph.refuse(~is_valid, RuntimeError, "Expected p_in >= 0 && p_in <= 1 to be true")
    return draw < draw.like(chance)


@lowers(aten.rrelu_with_noise_functional)
def random_leaky_relu(
    op: Call, x: Expr, noise: Expr, low: float, high: float, training: bool, generator: Any
) -> tuple[Expr, Expr]:
    """Also gives each element's slope."""
    x = x.widen()
    if not training:
        return (x > 0).where(x, x * ((low + high) / 2)), noise
    slopes = (x <= 0).where(uniform(op, x, low, high, generator=generator), 1)
    return x * slopes, slopes


@lowers(aten.native_dropout)
def dropout(op: Call, x: Expr, chance: float, training: bool | None) -> tuple[Expr, Expr]:
    if training is False or chance == 0:
        return x, op.graph.full(x.shape, True, torch.bool)
    if chance == 1:
        kept = op.graph.full(x.shape, False, torch.bool)
        return dropout_backward(op, x, kept, 0), kept
    *batch, length = x.shape or (1,)
    seed = (_bits(op.graph, (), {}) % SEEDS).to(torch.int64).stored()
    rows = op.graph.iota(math.prod(batch)).reshape((*batch, 1))
    kept = kept_at(seed, rows, op.graph.iota(length), chance).reshape(x.shape).stored()
    return dropout_backward(op, x, kept, 1 / (1 - chance)), kept


@lowers(aten.native_dropout_backward)
def dropout_backward(op: Call, grad: Expr, kept: Expr, scale: float) -> Expr:
    grad = grad.to(op.dtype).widen()
    return grad * (kept.to(grad.dtype) * scale)
