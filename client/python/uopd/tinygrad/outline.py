"""Turns a tensor graph into a call of a body that names no buffers, in one pass.

tinygrad does this with four rewrites, which is a third of its Python time for a training step. The
pass here takes graphs of fixed shapes that write only whole buffers, and leaves it the rest.
"""

from __future__ import annotations

import tinygrad.tensor
from tinygrad.dtype import AddrSpace
from tinygrad.helpers import VIZ
from tinygrad.tensor import transform_to_call as tinygrads_outline
from tinygrad.uop.ops import CallInfo, GroupOp, Ops, ParamArg, UOp

from uopd.tinygrad.arguments import is_ours, unshaped

_COMPUTED = frozenset((*GroupOp.ALU, Ops.CAST, Ops.REDUCE, Ops.STACK, Ops.CONST))
_PLAIN = _COMPUTED | GroupOp.Movement | {Ops.BITCAST}
_TRANSPARENT = (Ops.DETACH, Ops.CONTIGUOUS_BACKWARD)


class _Unusual(Exception):
    pass


class _Outliner:
    def __init__(self, sink: UOp) -> None:
        self._sink = sink
        bases = (output.base for output in sink.src)
        self._results = {u for u in bases if not u.is_virtual}
        self._arguments: list[UOp] = []
        self._effects: list[UOp] = []
        self._inside: dict[UOp, UOp] = {}  # Each node's counterpart in the body.
        self._homes: dict[UOp, UOp] = {}  # The buffer that holds a node after the call.

    def run(self) -> tuple[UOp, dict[UOp, UOp]]:
        inside, stack = self._inside, list(reversed(self._sink.src))
        while stack:
            u = stack[-1]
            if u not in inside:
                needs = u.src if u.op in _PLAIN else self._needs(u)
                if missing := [source for source in reversed(needs) if source not in inside]:
                    stack += missing
                    continue
                inside[u] = self._convert(u)
            stack.pop()
        body = UOp(Ops.SINK, src=tuple(self._effects))
        return UOp(Ops.CALL, src=(body, *self._arguments), arg=CallInfo()), self._homes

    def _needs(self, u: UOp) -> tuple[UOp, ...]:
        if u.op is Ops.BUFFER:
            return ()
        if u.op is Ops.AFTER:
            store = u.src[1]
            if len(u.src) != 2 or store.op is not Ops.STORE or store.src[:-1] != u.src[:1]:
                raise _Unusual
            return store.src[1:] if self._lacks_storage(u.src[0]) else store.src
        if u.op in _TRANSPARENT or u.op in (Ops.CONTIGUOUS, Ops.COPY):
            return u.src
        raise _Unusual

    def _lacks_storage(self, target: UOp) -> bool:
        return (root := unshaped(target)).op in _COMPUTED and root not in self._results

    def _convert(self, u: UOp) -> UOp:
        inside = self._inside
        if u.tag is not None:
            raise _Unusual
        if u.op in _PLAIN:
            sources = tuple([inside[source] for source in u.src])
            rebuilt = u if sources == u.src else UOp(u.op, u.dtype, sources, u.arg)
            return self._store(u, rebuilt) if u in self._results else rebuilt
        if u.op is Ops.BUFFER:
            return self._parameter(u)
        if u.op is Ops.AFTER:
            return self._assign(u, *u.src[1].src)
        (source,) = u.src
        if u.op is Ops.COPY:
            if unshaped(source).op is not Ops.BUFFER or source.device not in ("NPY", "PYTHON"):
                raise _Unusual
            return self._store(u, UOp(Ops.COPY, u.dtype, (inside[source],), u.arg))
        if u.op is Ops.CONTIGUOUS and u.arg is None:
            return self._make_contiguous(u, source)
        if u.op in _TRANSPARENT and u not in self._results:
            return inside[source]
        raise _Unusual

    def _parameter(self, buffer: UOp) -> UOp:
        about = buffer.arg
        if about.addrspace is not AddrSpace.GLOBAL or not isinstance(about.device, str):
            raise _Unusual
        if not is_ours(about.device) and about.device not in ("NPY", "PYTHON"):
            raise _Unusual
        self._arguments.append(buffer)
        slot = ParamArg(len(self._arguments) - 1, about.dtype, device=about.device)
        return UOp(Ops.PARAM, about.dtype, buffer.src, slot)

    def _make_contiguous(self, u: UOp, value: UOp) -> UOp:
        # What is already in a buffer may need no copy, and then shares that buffer's later writes.
        stored = self._inside[value]
        if stored.op is Ops.AFTER or stored.base.op in (Ops.PARAM, Ops.BITCAST):
            raise _Unusual
        return self._store(u, stored)

    def _assign(self, u: UOp, target: UOp, value: UOp) -> UOp:
        if value.op is Ops.COPY:
            raise _Unusual
        if self._lacks_storage(target):
            return self._make_contiguous(u, value)
        root = unshaped(target)
        if (home := root if root.op is Ops.BUFFER else self._homes.get(root)) is None:
            raise _Unusual
        self._homes[u] = target if root is home else home.reshape(u.shape)
        return self._write(self._inside[target], self._inside[value])

    def _store(self, u: UOp, value: UOp) -> UOp:
        """Gives `u` a new buffer."""
        if u.is_virtual or 0 in u.shape:
            raise _Unusual
        home = self._homes[u] = u.empty_like()
        target = self._parameter(unshaped(home))
        if home.op is Ops.RESHAPE:
            target = UOp(Ops.RESHAPE, home.dtype, (target, home.src[1]))
        return self._write(target, value)

    def _write(self, target: UOp, value: UOp) -> UOp:
        self._effects.append(target.after(target.store(value)))
        return self._effects[-1]


def outline(sink: UOp) -> tuple[UOp, dict[UOp, UOp]]:
    """The call that computes the SINK's tensors, and the buffer that each stored node then has."""
    try:
        if not VIZ:
            return _Outliner(sink).run()
    except _Unusual:
        pass
    return tinygrads_outline(sink)


def install() -> None:
    tinygrad.tensor.transform_to_call = outline
