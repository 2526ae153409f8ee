"""The key of one of Dynamo's graphs: all that can change what AOTAutograd makes of it."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch import config as aot_config
from torch._guards import detect_fake_mode
from torch._inductor import config as inductor_config
from torch.fx.experimental import _config as shapes_config
from torch.utils._device import DeviceContext

from uopd.torch import overlap
from uopd.torch.decompositions import decompositions
from uopd.torch.traces import bodies, sharding
from uopd.torch.traces.description import Description, Surroundings
from uopd.torch.traces.guards import SizeGuards
from uopd.torch.traces.store import Uncacheable

_SEES_STORAGE = re.compile(r"as_strided|storage_offset|\bset_|resize|data_ptr")
# The settings of Dynamo's that fake tensors and AOTAutograd read.
_DYNAMO_SETTINGS = "capture_scalar_outputs capture_dynamic_output_shape_ops trace_autograd_ops"
# Likewise Inductor's. The second can have saved activations quantized.
_INDUCTOR_SETTINGS = "enable_auto_functionalized_v2 post_grad_fusion_options"
_SETTINGS_WITH_COLLECTIVES = ("_sync_decision_cross_ranks", "_sync_cache_decision_cross_ranks")
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")


class TraceKey(NamedTuple):
    digest: bytes
    surroundings: Surroundings
    guards: SizeGuards
    has_meshes: bool
    names: set[str]  # Of the graph's ops, and of what those call.
    is_plain: bool  # The graph, its inputs' layouts and `add_surroundings` settle the trace.


def key_of(module: fx.GraphModule, inputs: Sequence[Any]) -> TraceKey:
    """Raises Uncacheable. `inputs` are those that AOTAutograd will get."""
    mode = detect_fake_mode(inputs)
    if mode is None or mode.shape_env is None:
        raise Uncacheable("the graph does not come from Dynamo")
    about = Description()
    about.add_module(module)
    has_foreign_code = about.has_foreign_code
    _add_replacements(about)
    _add_inputs(about, module, inputs)
    _add_settings(about)
    if about.meshes:
        # All ranks must choose the same collectives, and DTensor would go by the examples' sizes.
        if about.symbols:
            raise Uncacheable("a graph with DTensors has symbolic sizes")
        about.add(sharding.rules())
    guards = SizeGuards(mode.shape_env, about.symbols)
    about.add(guards.known(), guards.magnitudes())
    is_shared = about.meshes or about.surroundings.groups
    is_plain = not (has_foreign_code or is_shared or _sees_storage(about))
    digest = about.key()
    return TraceKey(digest, about.surroundings, guards, bool(about.meshes), about.names, is_plain)


def add_surroundings(about: Description) -> None:
    """The state of the process that bears on the ops and devices that `about` has met."""
    _add_replacements(about)
    _add_settings(about)


def _sees_storage(about: Description) -> bool:
    return any(map(_SEES_STORAGE.search, about.names))


def _add_replacements(about: Description) -> None:
    """One replacement may call another."""
    known = None
    while known != about.names:
        known = set(about.names)
        about.add(bodies.replacements(known))


def _add_inputs(about: Description, module: fx.GraphModule, inputs: Sequence[Any]) -> None:
    """As they are at entry. The placeholders' examples show what the graph has done to them."""
    others = [x for x in inputs if not isinstance(x, torch.Tensor | torch.SymInt | int)]
    if any(sharding.as_mesh(x) is None for x in others):
        raise Uncacheable("an input is not a tensor, an integer or a mesh")
    held = overlap.held_by(module)
    given = [*held, *inputs]
    tensors = [x for x in given if isinstance(x, torch.Tensor)]
    Description().add_examples(tensors)  # Refuses the kinds of tensor that the rest cannot handle.
    if about.symbols:
        given = [*held, *[overlap.as_fake(x) if torch.is_tensor(x) else x for x in inputs]]
    about.add_examples(given)
    about.add([name for name, _ in (*module.named_parameters(), *module.named_buffers())])
    about.add([(x.is_leaf, x.is_inference(), x._is_zerotensor()) for x in tensors])
    about.add([x.grad_dtype for x in tensors if x.is_leaf and x.requires_grad])
    tensors = list(map(sharding.local_part, tensors))
    storages = [x.untyped_storage()._cdata for x in tensors]
    if len(set(storages)) < len(storages):  # Of the module's own tensors, or of DTensors.
        first = {storage: i for i, storage in reversed(list(enumerate(storages)))}
        about.add([(first[s], x.storage_offset()) for s, x in zip(storages, tensors, strict=True)])
    # Dynamo guards no offset, so a trace that does not look at storage must suit every one.
    if _sees_storage(about):
        about.add([x.storage_offset() for x in tensors])


def _add_settings(about: Description) -> None:
    modes = torch.overrides._get_current_function_mode_stack()
    is_transformed = torch._C._functorch.peek_interpreter_stack() is not None
    if is_transformed or not all(isinstance(mode, DeviceContext) for mode in modes):
        raise Uncacheable("a torch.func transform or a torch function mode is active")
    # A rank that waited for the trace would never join the tracer's collectives.
    if any(getattr(aot_config, name, False) for name in _SETTINGS_WITH_COLLECTIVES):
        raise Uncacheable("the ranks communicate while they trace")
    if getattr(torch.compiler.config, "compile_on_one_rank", False):
        raise Uncacheable("compile_on_one_rank is set")
    about.add(torch.get_default_dtype(), [mode.device for mode in modes])
    about.add(torch.is_grad_enabled(), torch.is_inference_mode_enabled())
    about.add(torch.is_anomaly_enabled(), torch.autograd.forward_ad._current_level)
    for kind in torch._C._autocast_supported_devices():
        about.add(torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind))
    about.add(torch.is_autocast_cache_enabled())
    about.add(
        torch.get_deterministic_debug_mode(),
        torch._C._get_deterministic_fill_uninitialized_memory(),
    )

    cuda, cudnn, mkldnn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    about.add(cuda.matmul.fp32_precision, cudnn.conv.fp32_precision, mkldnn.matmul.fp32_precision)
    about.add(cudnn.enabled, cudnn.deterministic, mkldnn.enabled, torch._C._get_nnpack_enabled())
    about.add([getattr(cuda, f"{kernel}_sdp_enabled")() for kernel in _ATTENTION_KERNELS])
    about.add(cuda.fp16_bf16_reduction_math_sdp_allowed(), torch.backends.opt_einsum.enabled)
    about.add(torch.backends.opt_einsum.is_available(), torch.backends.opt_einsum.strategy)

    # Eager's kernels decide the strides of results, and are chosen by the hardware.
    about.add(torch.backends.cpu.get_cpu_capability(), torch.get_num_threads() > 1)
    gpus = [device for device in about.surroundings.devices if device.type == "cuda"]
    if gpus and torch.cuda.is_available():
        about.add(list(map(torch.cuda.get_device_capability, gpus)), cudnn.version())

    about.add([getattr(torch._dynamo.config, name, None) for name in _DYNAMO_SETTINGS.split()])
    about.add(aot_config.get_config_copy(), shapes_config.get_config_copy())
    about.add([getattr(inductor_config, name, None) for name in _INDUCTOR_SETTINGS.split()])
    about.add(TensorifyState.force_specializations)
    about.add(_decompositions_digest())


@functools.cache
def _decompositions_digest() -> bytes:
    """A package may have replaced some of PyTorch's. The table is fixed once it has been made."""
    about = Description()
    for op, rewrite in sorted(decompositions().items(), key=lambda item: str(item[0])):
        is_partial = isinstance(rewrite, functools.partial)
        parts = map(inspect.unwrap, (rewrite.func, *rewrite.args) if is_partial else (rewrite,))
        functions = filter(inspect.isfunction, parts)
        about.add(str(op), [x for x in functions if not bodies.is_library_code(x)])
    return about.key()
