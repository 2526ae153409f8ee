"""What DTensors add to a trace's key.

Tracing turns a DTensor's ops into those of one position in its mesh: a rank may take its own slice of
a replicated tensor, or pad an uneven shard. So a trace serves the ranks that have that position, in
meshes of that shape. DTensor's package takes long to import, so nothing here imports it first.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._library.fake_class_registry import FakeScriptObject
from torch._subclasses.fake_tensor import unset_fake_temporarily

from uopd.torch.nodes import is_random, nodes_in
from uopd.torch.traces.bodies import IS_KNOWN_RELEASE, KNOWN_RELEASE, contents_of, is_library_code
from uopd.torch.traces.store import Uncacheable

_PACKAGE = "torch.distributed.tensor"
_PLAIN_PLACEMENTS = ("Shard", "_StridedShard", "Replicate", "Partial")
_RULE_TABLES = ("op_to_rules", "op_strategy_funcs", "op_single_dim_strategy_funcs")
_PLAN_SWITCHES = (
    "_FORCE_MIN_COST_REDISTRIBUTION_PLAN",
    "_DISABLE_REDISTRIBUTE_TRANSFORM_OPTIMIZATION",
)


def is_dtensor(x: Any) -> bool:
    return _PACKAGE in sys.modules and type(x) is sys.modules[_PACKAGE].DTensor


def has_dtensors(module: fx.GraphModule) -> bool:
    """Of one of Dynamo's graphs."""
    return any(is_dtensor(node.meta.get("example_value")) for node in nodes_in(module))


def is_placement(x: Any) -> bool:
    return _PACKAGE in sys.modules and isinstance(x, sys.modules[_PACKAGE].Placement)


def is_from_local(x: Any) -> bool:
    return _PACKAGE in sys.modules and x is sys.modules[_PACKAGE].DTensor.from_local


def as_mesh(x: Any) -> Any:
    """The DeviceMesh that `x` is, or stands for while a graph is traced. Otherwise None."""
    real = x.real_obj if isinstance(x, FakeScriptObject) else x
    is_mesh = _PACKAGE in sys.modules and type(real) is sys.modules[_PACKAGE].DeviceMesh
    return real if is_mesh else None


def local_part(x: torch.Tensor) -> torch.Tensor:
    return x._local_tensor if is_dtensor(x) else x


def layout_parts(x: Any) -> list[Any]:
    """How a DTensor is spread over its mesh."""
    _check_version()
    spec = x._spec
    order = [tuple(each) for each in spec.shard_order or ()]
    return [x.shape, x.stride(), spec.placements, order, spec.use_strided_shard_as_shard_order]


def placement_parts(placement: Any) -> list[str]:
    if not type(placement).__module__.startswith(_PACKAGE):
        raise Uncacheable(f"a placement is a {type(placement).__name__}")
    return [type(placement).__name__, repr(placement)]


def mesh_parts(mesh: Any) -> list[Any]:
    """Its shape and this rank's position, without the numbers of its ranks."""
    _check_version()
    if mesh.get_coordinate() is None:
        raise Uncacheable("this rank is not in a mesh that the graph uses")
    if mesh.ndim > 1 and mesh._get_root_mesh()._flatten_mapping:
        raise Uncacheable("collectives may use a flattened mesh that the graph does not name")
    with unset_fake_temporarily():
        order = mesh.mesh.flatten().argsort().tolist()
    position = tuple(mesh.get_coordinate()), [group.rank() for group in mesh.get_all_groups()]
    # The links' estimated speeds decide which collectives an op uses.
    links = sys.modules[f"{_PACKAGE}._collective_utils"].MeshTopoInfo.build_from_mesh(mesh)
    speeds = links.mesh_dim_bandwidth, links.mesh_dim_latency
    return [mesh.device_type, tuple(mesh.shape), mesh.mesh_dim_names, order, position, speeds]


def rules() -> list[Any]:
    """The state of the process that decides how ops on DTensors are sharded."""
    dispatcher = sys.modules[_PACKAGE].DTensor._op_dispatcher
    if dispatcher._custom_op_handlers != type(dispatcher)()._custom_op_handlers:
        raise Uncacheable("DTensor has extra handlers, as under loss or context parallelism")
    named = []
    for table in _RULE_TABLES:
        for op, rule in getattr(dispatcher.sharding_propagator, table).items():
            functions = list(_functions_in(rule, set()))
            if not all(map(is_library_code, functions)):
                raise Uncacheable(f"{op} has a sharding rule that is not PyTorch's")
            named.append(" ".join([table, str(op), *[x.__qualname__ for x in functions]]))
    switches = [getattr(sys.modules[f"{_PACKAGE}._redistribute"], x) for x in _PLAN_SWITCHES]
    return [sorted(named), switches, dispatcher._allow_implicit_replication]


def check_ops_of(module: fx.GraphModule) -> None:
    """For a graph that was traced from DTensors, whose convolutions and draws use the global rank."""
    for node in nodes_in(module):
        if is_random(node) or "convolution" in str(node.target):
            raise Uncacheable(f"a graph with DTensors has {node.target}")


def check_storable(x: Any) -> None:
    """Raises Uncacheable for an object in a trace that only its own process could use."""
    if as_mesh(x) is not None:
        raise Uncacheable("the trace holds a mesh")
    if is_placement(x) and type(x).__name__ not in _PLAIN_PLACEMENTS:
        raise Uncacheable(f"an input or an output has the placement {x!r}")


def _check_version() -> None:
    """This file lists private state of DTensor's, which differs from release to release."""
    if not IS_KNOWN_RELEASE:
        raise Uncacheable(f"a graph with DTensors is cached only under PyTorch {KNOWN_RELEASE}")


def _functions_in(rule: Any, seen: set[int]) -> Iterator[types.FunctionType]:
    """PyTorch keeps a rule within its own wrappers."""
    if id(rule) in seen:
        return
    seen.add(id(rule))
    parts: list[Any] = []
    if isinstance(rule, types.FunctionType):
        yield rule
        parts = [x for cell in rule.__closure__ or () for x in contents_of(cell)]
    elif isinstance(rule, functools.partial):
        parts = [rule.func, *rule.args, *rule.keywords.values()]
    elif dataclasses.is_dataclass(rule) and not isinstance(rule, type):
        parts = [getattr(rule, field.name) for field in dataclasses.fields(rule)]
    elif callable(rule) and not (getattr(rule, "__module__", None) or "torch").startswith("torch"):
        raise Uncacheable(f"a sharding rule calls a {type(rule).__name__}")
    for part in parts:
        yield from _functions_in(part, seen)
