"""Finds the tensors among a TinyJit call's arguments, and the buffer behind each.

A replay swaps buffers, so a tensor for which no buffer is found would keep its captured contents.
"""

from __future__ import annotations

import gc
import types
from collections.abc import Hashable, Iterator
from typing import Any

from tinygrad.engine.jit import JitError, _TinyJit
from tinygrad.helpers import merge_dicts
from tinygrad.tensor import AllocCtx, Tensor, contiguous_mops_to_view
from tinygrad.uop.movement import mop_cleanup
from tinygrad.uop.ops import GroupOp, Ops, PatternMatcher, UOp, UPat, graph_rewrite

# An argument's position or name, and then an index or a key for each container around the value.
Path = tuple[Hashable, ...]

_VIEWS = frozenset((*GroupOp.Movement, Ops.DETACH, Ops.UNSHARD))
_CONTAINERS = (tuple, list, dict)
_SCALARS = frozenset((int, float, bool, str, bytes, type(None)))
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.FrameType, UOp, _TinyJit)

# tinygrad describes an input by rewriting its graph, which takes longer than a small model's step.
# So the descriptions of whole buffers are kept, by shape and size.
_MOST_SHAPES = 1024
_whole_buffers: dict[tuple[UOp | None, UOp], tuple[UOp, dict[UOp, int], int | None]] = {}

_resolve_slices = PatternMatcher(
    [
        (
            UPat(
                Ops.CONTIGUOUS, src=(UPat(GroupOp.Movement | {Ops.BITCAST}, name="src"),), name="c"
            ),
            contiguous_mops_to_view,
        )
    ]
)


def root_of(u: UOp) -> UOp:
    """What `u` is a view of."""
    while u.op in _VIEWS:
        u = u.src[0]
    return u


def whole_buffers(args: tuple[Any, ...]) -> tuple[list[UOp], list[tuple[Any, ...]]] | None:
    """The usual case, quickly: if the arguments are distinct whole buffers, those and their types."""
    buffers, kinds = [], []
    for argument in args:
        if type(argument) is not Tensor:
            return None
        view = argument.uop
        buffer, shape = view.src if view.op is Ops.RESHAPE else (view, None)
        if buffer.op is not Ops.BUFFER:
            return None
        buffers.append(buffer)
        kinds.append((shape, buffer.src[0], buffer.dtype, buffer.arg.device))
    return (buffers, kinds) if len(set(buffers)) == len(args) else None


class Inputs:
    """One call's arguments. Making it realizes the tensors among them."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # By slot: the buffer that a replay reads, the node that it stands for in the caller's
        # tensor, and the buffer that owns the memory. They differ only for slices.
        self.buffers: list[UOp] = []
        self.roots: list[UOp] = []
        self.owners: list[UOp] = []
        # Each tensor that is a slice, with the same value as a view of its entry in `buffers`.
        self.slices: list[tuple[Tensor, UOp]] = []
        # What tinygrad compares between calls.
        self.names: list[Hashable] = []
        self.views: list[tuple[Any, ...]] = []
        # What else a replay relies on, for each place that holds a tensor.
        self.layout: dict[Path, Any] = {}
        # Arguments that may hold tensors in their attributes.
        self.objects: dict[Path, Any] = {}
        self._bindings: list[dict[UOp, int]] = []
        self._slots: dict[UOp, int] = {}

        tensors: list[tuple[Path, Tensor]] = []
        for path, value in _leaves(args, kwargs):
            if isinstance(value, Tensor):
                tensors.append((path, value))
            elif isinstance(value, UOp):
                self._bindings.append(dict([value.unbind()]))
            else:
                self.objects[path] = value
        if pending := [t for _, t in tensors if root_of(t.uop).op is not Ops.BUFFER]:
            Tensor.realize(*pending)
        first_paths: dict[int, Path] = {}
        for path, tensor in tensors:
            if len(path) == 1:
                self.names.append(path[0])
            first = first_paths.setdefault(id(tensor), path)
            self.layout[path] = (
                self._add(path, tensor) if first is path or len(path) == 1 else first
            )
        self.values: dict[str, int] = (
            {v.expr: value for v, value in merge_dicts(self._bindings).items()}
            if self._bindings
            else {}
        )

    def _add(self, path: Path, tensor: Tensor) -> Any:
        """Gives the tensor a slot, and returns its entry in `layout`."""
        u = tensor.uop
        is_shallow = len(path) <= 2  # tinygrad looks no deeper, and has two rules for these.
        if u.is_virtual:
            if is_shallow:
                raise JitError("JIT inputs must be real buffers; use .clone()")
            return u
        if 0 in u.max_shape:
            return u.max_shape, u.dtype
        root = buffer = owner = root_of(u)
        if root.op is not Ops.BUFFER:
            if (found := _as_buffer(root)) is None:
                return u  # It cannot be swapped, so each call must pass this very value.
            view, buffer, owner = found
            u = u.substitute({root: view})
            self.slices.append((tensor, u))
        if buffer not in self._slots:
            self._slots[buffer] = len(self.buffers)
            self.buffers.append(buffer)
            self.roots.append(root)
            self.owners.append(owner)
        elif is_shallow and buffer is root:
            raise JitError("duplicate inputs to JIT")
        axes = u.arg if u.op is Ops.UNSHARD else None
        view, bindings, size = _describe(u.src[0] if axes else u, buffer)
        if bindings:
            self._bindings.append(bindings)
        self.views.append((view, tuple(sorted(bindings, key=lambda v: v.expr)), u.dtype, u.device))
        return self._slots[buffer], size, axes


def _leaves(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[Path, Any]]:
    """All values but containers and scalars, breadth first, which is tinygrad's order of slots."""
    queue: list[tuple[Path, Any, tuple[int, ...]]] = [((i,), x, ()) for i, x in enumerate(args)]
    queue += [
        ((name,), kwargs[name], ()) for name in sorted(kwargs) if not _is_container(kwargs[name])
    ]
    queue += [((name,), x, ()) for name, x in kwargs.items() if _is_container(x)]
    for path, value, around in queue:
        if not _is_container(value):
            if type(value) not in _SCALARS:
                yield path, value
        elif id(value) not in around:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            around = (*around, id(value))
            queue += [((*path, key), x, around) for key, x in items if type(x) not in _SCALARS]


def _is_container(value: object) -> bool:
    return isinstance(value, _CONTAINERS)


def held_by(value: object) -> list[UOp]:
    """The values of the tensors in an object's attributes, at any depth."""
    found, seen, queue = [], set(), [value]
    for each in queue:
        if id(each) in seen or type(each) in _SCALARS or isinstance(each, _NOT_DATA):
            continue
        seen.add(id(each))
        if isinstance(each, Tensor):
            found.append(each.uop)
        else:
            queue += gc.get_referents(each)
    return found


def _as_buffer(root: UOp) -> tuple[UOp, UOp, UOp] | None:
    """For a node that realizing leaves as part of another buffer, such as `x[2:4].contiguous()`.

    Returns its value as a view of a new BUFFER over the same memory, that BUFFER, and the owner.
    """
    context = AllocCtx()
    view = root
    if root.op is not Ops.MSELECT:
        view = graph_rewrite(root.contiguous(), _resolve_slices, ctx=context)
    part = view
    while part.op in (Ops.RESHAPE, Ops.UNSHARD):
        part = part.src[0]
    if part.op is Ops.BUFFER:
        return view, part, part
    if part not in context.views and part.op is not Ops.MSELECT:
        return None
    owner = part
    while owner.op is not Ops.BUFFER:
        owner = owner.src[0]
    buffer = UOp.from_buffer(part.buffer, part.device)
    return view.substitute({part: buffer.reshape(part.shape)}), buffer, owner


def _describe(u: UOp, buffer: UOp) -> tuple[UOp, dict[UOp, int], int | None]:
    """The view without its buffer, its variables' values, and the buffer's size if it matters."""
    if u is buffer or (u.op is Ops.RESHAPE and u.src[0] is buffer):
        shape = None if u is buffer else u.src[1]
        if (known := _whole_buffers.get(key := (shape, buffer.src[0]))) is not None:
            return known
    else:
        key = None
    ops, inner = [], u
    while inner is not buffer:
        ops.append(inner.op)
        inner = inner.src[0]
    # tinygrad's placeholder has no shape, which these need unless a RESHAPE gives it one first.
    needs_shape = Ops.UNSHARD in ops or (Ops.RESHAPE in ops and ops[-1] is not Ops.RESHAPE)
    blank = buffer.param_like(0) if needs_shape else UOp(Ops.NOOP)
    view, bindings = u.substitute({buffer: blank}, extra_pm=mop_cleanup).unbind_all()
    described = view, bindings, None if ops[-1:] == [Ops.SHRINK] else buffer.max_numel()
    if key and not bindings:
        if len(_whole_buffers) == _MOST_SHAPES:
            _whole_buffers.clear()
        _whole_buffers[key] = described
    return described
