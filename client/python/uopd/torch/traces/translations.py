"""Shares a segment's translation. Its key is the segment's own content, whatever graph that is in."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence

import torch
from torch import fx

from uopd.torch.nodes import base_of, is_number, tensors_of
from uopd.torch.placement import Place
from uopd.torch.sizes import Bounds, NeedsConstant, Symbol, substitute
from uopd.torch.traces import store
from uopd.torch.traces.description import Description
from uopd.torch.translate import STORAGE_OPS, Translation

_FEWEST_NODES = 16  # Fewer are translated in about the time that asking the daemon takes.


def translate(
    nodes: Sequence[fx.Node],
    inputs: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
    place: Place,
    values: Mapping[Symbol, int],
    bounds: Bounds,
) -> Translation:
    """Returns, or raises, what Translation would for some values within the bounds."""

    def make() -> Translation | NeedsConstant:
        try:
            return Translation(nodes, inputs, outputs, place, values, bounds)
        except NeedsConstant as needed:
            return needed

    def dump(made: Translation | NeedsConstant) -> bytes:
        if isinstance(made, NeedsConstant):
            return pickle.dumps(made.symbols)
        state = {name: value for name, value in vars(made).items() if not name.startswith("_")}
        state["contractions"] = [i for i, node in enumerate(nodes) if node in made.contractions]
        return pickle.dumps(state)

    def load(data: bytes) -> Translation | NeedsConstant:
        if isinstance(state := pickle.loads(data), set):
            return NeedsConstant(*state)
        if any((substitute(x, values) < 0) != negative for x, negative in state["signs"].items()):
            raise store.Unsuitable
        translation = Translation.__new__(Translation)
        vars(translation).update(state, contractions={nodes[i] for i in state["contractions"]})
        return translation

    key = None
    if len(nodes) >= _FEWEST_NODES and store.is_enabled():
        try:
            key = _key(nodes, inputs, outputs, place, bounds)
        except store.Uncacheable as cause:
            store.log.info("a translation is not cached: %s", cause)
    result = store.find_or_make(key, len(nodes), load, make, dump) if key else make()
    if isinstance(result, NeedsConstant):
        raise result
    return result


def _key(
    nodes: Sequence[fx.Node],
    inputs: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
    place: Place,
    bounds: Bounds,
) -> bytes:
    about = Description()
    numbers = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if is_number(x))
    about.add_nodes([*inputs, *numbers], "val", as_inputs=True)
    about.add_nodes(nodes, "val")
    about.add("translation", torch.get_default_dtype())
    about.add(list(outputs), place.device, place.tf32, dict(bounds))
    known = {*inputs, *nodes}
    about.add([base if base in known else None for base in map(base_of, inputs)])
    if any(node.target in STORAGE_OPS for node in nodes):
        about.add([x.storage_offset() for node in (*inputs, *nodes) for x in tensors_of(node)])
    return about.key()
