"""Leads from a graph's nodes back to the modules and the lines of Python that made them.

Only Dynamo's graph knows those, and each process has its own. An ATen node holds just the position
of its Dynamo node. So a shared trace has no file or module's name, and the process that loads it
finds its own.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from uopd.torch.nodes import nodes_in
from uopd.v1.graph_pb2 import Origins

# Entries of an ATen node's `meta`. A pickled trace keeps the first two, for their simple types.
_POSITION, _IS_GRADIENT, _SOURCE = "uopd_source_position", "uopd_is_gradient", "uopd_source"
_REPLACED = "uopd_replaced"  # Of a node that a pass added: the stacks of the one that it replaces.
_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in ', re.MULTILINE)
_STEP = re.compile(r"""(?:\._modules)?\[(?:'([^']*)'|"([^"]*)"|(\d+))\]""")
_ROOT = re.compile(r"^[LG]\.(?:self(?:\.|$))?")
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_TEXT_CHARACTERS = 256  # The daemon takes 1,024 bytes.


class _Source(NamedTuple):
    """As Dynamo records them."""

    module: str  # Such as "L['self'].blocks[3].mlp".
    stack: str


class Sources:
    """Of the nodes of one of Dynamo's graphs, and of its subgraphs."""

    def __init__(self, module: fx.GraphModule) -> None:
        nodes = list(nodes_in(module))
        self._sources = [_source_of(node.meta, "") for node in nodes]
        self._calls = [node.meta.get("source_fn_stack") for node in nodes]

    def __getstate__(self) -> dict[str, Any]:
        """A copy can only `attach`."""
        return {"_sources": self._sources}

    def link(self, *traced: fx.GraphModule | None) -> None:
        """For the ATen graphs that AOTAutograd has just made of this one."""
        positions: dict[Any, int] = {}
        for i, (calls, source) in enumerate(zip(self._calls, self._sources, strict=True)):
            if calls:
                # Names are unique within a subgraph. The module and the stack tell subgraphs apart.
                positions[_names(calls), source] = i
                positions.setdefault((_names(calls), source.module), i)
        for node in nodes_in(*traced):
            meta = node.meta.pop(_REPLACED, node.meta)
            prefix = "fwd_" if meta.get("fwd_source_fn_stack") else ""
            if calls := meta.get(prefix + "source_fn_stack"):
                names, source = _names(calls), _source_of(meta, prefix)
                position = positions.get((names, source), positions.get((names, source.module)))
                node.meta[_POSITION], node.meta[_IS_GRADIENT] = position, bool(prefix)
        self.attach(*traced)

    def attach(self, *traced: fx.GraphModule | None) -> None:
        """For ATen graphs that any process has linked to a graph with the same key."""
        for node in nodes_in(*traced):
            if (position := node.meta.get(_POSITION)) is not None:
                node.meta[_SOURCE] = self._sources[position]


@contextlib.contextmanager
def in_place_of(node: fx.Node) -> Iterator[None]:
    """Inserts new nodes before a `node` of a joint graph, and gives them its source."""
    previous = node.prev
    with node.graph.inserting_before(node):
        yield
    stacks = {name: value for name, value in node.meta.items() if "stack" in name}
    while (previous := previous.next) is not node:
        previous.meta[_REPLACED] = stacks


def add_origins(origins: Origins, nodes: Sequence[fx.Node], starts: Sequence[int]) -> None:
    """`nodes[i]` was lowered to the graph's nodes from `starts[i]` up to `starts[i + 1]`."""
    texts: dict[str, int] = {}
    latest, run = None, Origins.Run()
    for node, start, end in zip(nodes, starts, starts[1:], strict=False):
        if start == end:
            continue
        source = node.meta.get(_SOURCE)
        origin = source and (
            source,
            node.meta.get("original_aten", node.target),
            node.meta[_IS_GRADIENT],
        )
        if origin and origin == latest:
            run.nodes += end - start
        elif origin:
            file, line = _line_of(source.stack)
            module, file_number, op = (
                texts.setdefault(text, len(texts))
                for text in (_path_of(source.module), file, _name_of(origin[1]))
            )
            run = origins.runs.add(first_node=start, nodes=end - start, backward=origin[2])
            run.module, run.file, run.line, run.op = module, file_number, line, op
        latest = origin
    origins.texts.extend(map(_bounded, texts))


def _names(calls: Sequence[tuple[str, Any]]) -> tuple[str, ...]:
    return tuple([name for name, _ in calls])


def _source_of(meta: dict[str, Any], prefix: str) -> _Source:
    modules = meta.get(prefix + "nn_module_stack")
    innermost = next(reversed(modules.values()))[0] if modules else ""
    return _Source(innermost, meta.get("stack_trace") or "")


@functools.lru_cache(4096)
def _path_of(module: str) -> str:
    """The path that `named_modules` would give: "blocks.3.mlp" for "L['self'].blocks[3].mlp"."""
    return _ROOT.sub("", _STEP.sub(lambda step: "." + step[step.lastindex or 0], module))


@functools.lru_cache(4096)
def _line_of(stack: str) -> tuple[str, int]:
    """The innermost frame that is not PyTorch's own, or else the innermost."""
    frames = _FRAME.findall(stack) or [("", 0)]
    file, line = ([x for x in frames if not x[0].startswith(_TORCH_FOLDER)] or frames)[-1]
    return file, int(line)


def _name_of(op: Any) -> str:
    return getattr(getattr(op, "overloadpacket", op), "__name__", "")


def _bounded(text: str) -> str:
    """A path's end says the most. A file's name need not be valid Unicode."""
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= _TEXT_CHARACTERS else "..." + text[3 - _TEXT_CHARACTERS :]
