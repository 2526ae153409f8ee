"""Finds a frame in the daemon's cache before Dynamo would trace it, and stores it after.

A frame's key leads to a few checklists, the newest first. A checklist, and what this process finds
at its items, lead to the frame's new code and its graph.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo import config, convert_frame, pgo, utils
from torch._dynamo.bytecode_transformation import unique_id
from torch._dynamo.cache_size import exceeds_recompile_limit
from torch._dynamo.types import GuardedCode, wrap_guarded_code

from uopd.torch import dry_run, precompiled
from uopd.torch.frames import pickles
from uopd.torch.frames.checklist import Checklist, Scope
from uopd.torch.frames.portraits import Portraits, code_digest
from uopd.torch.frames.recording import Recording
from uopd.torch.options import Options, parse_options
from uopd.torch.traces import store
from uopd.torch.traces.bodies import IS_KNOWN_RELEASE
from uopd.torch.traces.description import Description
from uopd.torch.traces.key import add_surroundings
from uopd.torch.traces.store import Uncacheable, log
from uopd.torch.tracing import wrappers_around

_CHECKLISTS_PER_KEY = 8
_NAME_BYTES = 32
# Stored frames may each suit one size. They leave this many of a function's entries to Dynamo, which
# then makes the sizes symbolic.
_ENTRIES_FOR_DYNAMO = 2
# Settings of Dynamo's that differ between runs, and only say where to write logs.
_IDLE_SETTINGS = ("debug_dir_root", "log_file_name", "base_dir")


def share_frames_for(backend: Any) -> None:
    """For compiles with `backend` and its option `skip_dynamo`. Dynamo has no hook for this."""
    trace = convert_frame._compile
    signature = inspect.signature(trace)

    @functools.wraps(trace)
    def find_or_trace(*args: Any, **named: Any) -> Any:
        call = types.SimpleNamespace(**signature.bind(*args, **named).arguments)
        options = _options_of(call.compiler_fn, backend)
        with options.applied():
            is_shared = options.skip_dynamo and store.is_enabled() and not dry_run.current.get()
        if not is_shared:
            return trace(*args, **named)
        return _find_or_trace(call, options, functools.partial(trace, *args, **named))

    convert_frame._compile = find_or_trace


def _options_of(compiler: Any, backend: Any) -> Options:
    for wrapper in wrappers_around(backend, compiler):
        if isinstance(wrapper, torch._TorchCompileWrapper):
            given = wrapper.kwargs.get("options") or {}
            return parse_options(None, given) if given.get("skip_dynamo") else Options()
    return Options()


def _find_or_trace(call: Any, options: Options, trace: Callable[[], Any]) -> Any:
    scope = Scope(call.code, call.locals, call.globals)
    try:
        key = _key_of(call, options)
    except Uncacheable as cause:
        log.info("Dynamo traces %s on every run: %s", call.code.co_name, cause)
        return trace()
    limit = max(config.recompile_limit - _ENTRIES_FOR_DYNAMO, 1)
    is_crowded = call.cache_size.will_compilation_exceed_specific_limit(limit)
    for name in () if is_crowded else _checklists_under(key):
        try:
            if found := _load(name, scope, call):
                return found
        except Exception as cause:  # noqa: BLE001 - Looking for another model's parts raises anything.
            log.debug("a stored frame does not suit %s: %r", call.code.co_name, cause)
    with (recording := Recording()).watching():
        result = trace()
    try:
        if result.guarded_code:
            _store(key, recording, scope, result.guarded_code.code, _sizes_seen(call))
    except Exception as cause:  # noqa: BLE001 - Reading its items runs the user's code.
        log.info("Dynamo traces %s on every run: %s", call.code.co_name, cause)
    return result


def _key_of(call: Any, options: Options) -> bytes:
    """Raises Uncacheable."""
    _check_usual(call)
    about, portraits = Description(), Portraits(())
    add_surroundings(about)
    settings = {k: v for k, v in config.get_config_copy().items() if k not in _IDLE_SETTINGS}
    found = [(name, portraits.sketch(value)) for name, value in settings.items()]
    about.add("frame", sys.version, code_digest(call.code), call.one_graph, ascii(found))
    about.add(
        dataclasses.asdict(options), torch._C._dynamo.guards.GlobalStateGuard().__getstate__()
    )
    about.add(torch.compiler.config.dynamic_sources, torch.compiler.config.unbacked_sources)
    # DistributedDataParallel's buckets decide whether the graph is split.
    ddp = torch.nn.parallel.DistributedDataParallel._get_active_ddp_module()
    about.add(ddp.bucket_bytes_cap if ddp is not None else None)
    # Many models share the code of one decorator. This keeps their checklists apart.
    about.add([(name, list(_outline(value))) for name, value in call.locals.items()])
    return about.key()


def _check_usual(call: Any) -> None:
    if not IS_KNOWN_RELEASE:
        raise Uncacheable(f"uopd does not know what the Dynamo of {torch.__version__} assumes")
    is_limited = exceeds_recompile_limit(call.cache_size, call.compile_id)[0]
    if is_limited or config.error_on_recompile or convert_frame.get_compile_pg():
        raise Uncacheable("recompiles are limited, or ranks agree on them")
    hooks = call.hooks.guard_export_fn, call.hooks.guard_fail_fn, call.hooks.guard_filter_fn
    if any(hooks) or convert_frame._bytecode_hooks or call.export or call.package:
        raise Uncacheable("it is being precompiled, or Dynamo has hooks")
    if (
        torch._C._len_torch_function_stack()
        or torch._C._autograd._top_saved_tensors_default_hooks(True)
        or torch.autograd.forward_ad._current_level >= 0
        or torch.fx.traceback._get_current_annotation()
    ):
        raise Uncacheable("a mode, an annotation or hooks for saved tensors are active")


def _outline(value: Any, depth: int = 2) -> Iterator[str]:
    yield type(value).__qualname__
    if isinstance(value, torch.nn.Module):
        yield from (f"{type(x).__qualname__} {x.training}" for x in value.modules())
    elif depth and type(value) in (tuple, list, dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _outline(each, depth - 1)


def _checklists_under(key: bytes) -> list[bytes]:
    names = store.find(key)
    return [names[i : i + _NAME_BYTES] for i in range(0, len(names), _NAME_BYTES)]


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def _sizes_seen(call: Any) -> dict[str, Any]:
    """Dynamo's notes, by input. It makes a size symbolic once that has had two values."""
    return pgo.get_code_state()[pgo.CodeId.make(call.code, call.closure)].automatic_dynamic


def _store(
    key: bytes, recording: Recording, scope: Scope, code: types.CodeType, sizes: dict[str, Any]
) -> None:
    checklist, graph_name, graph = recording.result()
    portraits = Portraits(frozenset(checklist.names))
    portraits.whole(scope.code)
    findings = checklist.findings(scope, portraits)
    recording.check_all_is_in(portraits)
    listed = pickles.dumps(checklist)
    entry = pickles.dumps((code, graph_name, graph, pickle.dumps(sizes)))
    recording.check_no_address_in(listed + entry)
    name = _digest(key, listed)
    if store.put(_digest(name, findings), entry) and store.put(name, listed):
        newest = list(dict.fromkeys([name, *_checklists_under(key)]))
        store.put(key, b"".join(newest[:_CHECKLISTS_PER_KEY]))


def _load(name: bytes, scope: Scope, call: Any) -> Any:
    """What Dynamo would return, or None."""
    if not (listed := store.find(name)):
        return None
    checklist: Checklist = pickle.loads(listed)
    portraits = Portraits(frozenset(checklist.names))
    portraits.whole(scope.code)
    if not (entry := store.find(_digest(name, checklist.findings(scope, portraits)))):
        return None
    for alias, value in checklist.added_globals(scope).items():
        if scope.globals.setdefault(alias, value) is not value:
            return None
        utils.CleanupHook.disown(scope.globals, alias)  # Or it would go with another frame's code.
    guards = checklist.guards_on(scope, call.cache_entries)
    if not guards.check(scope.locals):
        return None
    *parts, sizes = pickle.loads(entry)
    seen = _sizes_seen(call)
    for source, size in pickle.loads(sizes).items():
        seen[source] |= size
    code = _install(scope, *parts)
    label = f"Torch-Compiled Region: {call.compile_id}"
    return wrap_guarded_code(GuardedCode(code, guards, call.compile_id, label))


def _install(scope: Scope, code: types.CodeType, graph_name: str, graph: bytes) -> types.CodeType:
    """The compiled graph becomes a global with a new name, which lasts as long as the code does."""
    name = unique_id("__compiled_fn", with_uuid=True)
    code = code.replace(co_names=tuple(name if x == graph_name else x for x in code.co_names))
    function = torch._dynamo.disable(precompiled.loads(graph))
    utils.CleanupManager.instance[code] = [utils.CleanupHook.create(scope.globals, name, function)]
    utils.orig_code_map[code] = scope.code
    convert_frame.output_codes.add(code)
    return code
