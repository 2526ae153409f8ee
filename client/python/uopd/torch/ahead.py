"""Compiles a function for a device that this machine need not have, and runs nothing."""

from __future__ import annotations

import contextlib
import inspect
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._C._dynamo import eval_frame
from torch._dynamo import convert_frame, pgo
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._pytree import tree_leaves

from uopd import runtime
from uopd.torch import attention_choice, dry_run, reachable
from uopd.torch.absent_gpu import as_if_on_a_gpu
from uopd.torch.backend import compile_graph
from uopd.torch.report import Report
from uopd.torch.stand_ins import StandIns

_MIXED_DEVICES = re.compile("Device Propagation|on the same device")
# Newer releases of PyTorch can keep one torch.compile's entries out of the others' recompile limit.
_ISOLATED: dict[str, Any] = dict.fromkeys(
    {"isolate_recompiles"} & inspect.signature(torch.compile).parameters.keys(), True
)


def compile_ahead(
    function: Callable[..., Any], /, *example_inputs: Any, target: str = "sm_90", **keywords: Any
) -> Report:
    """Fills the daemon's cache with what `torch.compile(function, backend="uopd")` will ask for.

    The function is called on fake tensors, which are CUDA's if `target` is a GPU. Its backward pass
    starts from its scalar results, or from all of them if none is a scalar. `target` may be "cpu",
    for this machine's. The function's tensors and other state are left as they were.
    """
    if not callable(function):
        raise TypeError(
            f"compile_ahead takes a function or a module, not {type(function).__name__}"
        )
    if not isinstance(target, str) or not target:
        raise TypeError(f'target is a name such as "sm_90" or "cpu", not {reprlib.repr(target)}')
    target = runtime.host_target() if target == "cpu" else target
    arguments = example_inputs, keywords
    if not target.startswith(("sm_", "compute_", "opencl")):
        return _dry_run(function, arguments, target, torch.device("cpu"))
    version = re.match(r"(?:sm|compute)_(\d+)(\d)", target)
    capability = (int(version[1]), int(version[2])) if version else (8, 0)
    gpu = torch.device("cuda", 0)
    with as_if_on_a_gpu(capability):
        try:
            return _dry_run(function, arguments, target, gpu)
        except RuntimeError as error:
            if not _MIXED_DEVICES.search(str(error)):
                raise
        # The function makes tensors without naming a device, so its job must have a default one.
        with gpu:
            return _dry_run(function, arguments, target, gpu)


def _dry_run(function: Any, arguments: Any, target: str, device: torch.device) -> Report:
    run, stand_ins, backend = dry_run.DryRun(target, device), StandIns(device), _Backend()
    with contextlib.ExitStack() as stack:
        stack.enter_context(_leaving_no_trace())
        function, (args, keywords) = stack.enter_context(
            reachable.replaced(function, arguments, stand_ins.replace)
        )
        stack.callback(dry_run.current.reset, dry_run.current.set(run))
        if not _is_compiled(function):
            function = torch.compile(function, backend=backend, **_ISOLATED)
        stack.enter_context(torch.compiler.set_stance(force_backend=backend))
        # A GPU's backward pass would otherwise run in a thread that sees none of this.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(stand_ins)
        with attention_choice.in_eager_too(device):
            results = function(*args, **keywords)
        if not run.has_run_backward:
            losses = _losses(results)
            del results
            with torch._C._DisableAutocast():
                torch.autograd.backward(losses, list(map(torch.ones_like, losses)))
    return run.report()


def _is_compiled(function: Any) -> bool:
    """Such a function keeps the options that it was compiled with, such as `dynamic`."""
    is_module = isinstance(function, torch._dynamo.OptimizedModule)
    return is_module or hasattr(function, "get_compiler_config")


def _losses(results: Any) -> list[torch.Tensor]:
    if isinstance(results, Mapping) and results.get("loss") is not None:
        results = results["loss"]
    tensors = [x for x in tree_leaves(results) if isinstance(x, torch.Tensor) and x.requires_grad]
    return [x for x in tensors if x.dim() == 0] or tensors


class _Backend:
    """Dynamo uses an entry only for the backend that made it, so no real call uses a dry run's."""

    __name__ = "uopd"
    compiler_fn = staticmethod(compile_graph)

    def __call__(self, module: fx.GraphModule, example_inputs: Sequence[Any], **_: Any) -> Any:
        with unset_fake_temporarily():
            return compile_graph(module, example_inputs)


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Hides from Dynamo which sizes it has met, in both directions, and drops its new entries.

    Sizes that differ from remembered ones become symbolic, and the job would need other programs.
    """
    in_use = {id(x): x for x in _traced_code() if eval_frame._debug_get_cache_entry_list(x)}
    try:
        with mock.patch.multiple(pgo, _CODE_STATE=None, _INIT_CODE_STATE=None):
            yield
    finally:
        for code in _traced_code():
            if id(code) not in in_use:
                eval_frame.reset_code(code)


def _traced_code() -> list[Any]:
    return [code for reference in convert_frame.input_codes.seen if (code := reference())]
