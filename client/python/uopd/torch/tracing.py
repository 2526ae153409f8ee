"""Hooks the checks against eager PyTorch into the two tracers, Dynamo and AOTAutograd.

Both need them. Dynamo decides whether a `view` is possible and what `is_contiguous` returns, and
AOTAutograd's graph decides the strides of the results.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.exc import Unsupported
from torch._dynamo.variables import ConstantVariable
from torch._dynamo.variables.misc import LoggingLoggerVariable

from uopd.fallback import FallbackWarning
from uopd.torch import attention_choice, composites, eager_check, probe
from uopd.torch.decompositions import python_kernels

Compiled = Callable[..., Any]


def wrappers_around(backend: Any, compiler: Any) -> list[Any]:
    """From Dynamo's `compiler`, through Dynamo's own wrappers, to `backend`. Empty for another."""
    found = [compiler]
    while compiler is not None and compiler is not backend:
        owner = getattr(compiler, "__self__", compiler)
        inner = ("_torchdynamo_orig_backend", "compiler_fn", "backend_compile_fn")
        compiler = next((getattr(owner, name) for name in inner if hasattr(owner, name)), None)
        found.append(compiler)
    return found if compiler is backend else []


def check_dynamo_for(backend: Any) -> None:
    """Has Dynamo check each call whenever it traces for `backend`. Other backends are unaffected.

    Dynamo has no hook for this, so it wraps the function that runs a node on fake tensors.
    """
    run_node = dynamo_utils.run_node

    def run_checked(tracer: Any, node: fx.Node, args: Any, options: Any, module: Any) -> Any:
        function = eager_check.checked_function(node)
        if function is None or (node.op == "call_method" and not torch.is_tensor(args[0])):
            return run_node(tracer, node, args, options, module)

        def trace() -> Any:
            try:
                with attention_choice.for_tracing([*args, *options.values()]):
                    return run_node(tracer, node, args, options, module)
            except Unsupported:
                raise
            except Exception as failure:
                # Dynamo would raise an error of its own. After a graph break, eager raises.
                if error := eager_check.eager_error(function, args, options):
                    raise Unsupported(f"eager PyTorch rejects this call: {error}") from failure
                raise

        return eager_check.check_call(function, args, options, trace)[0]

    @functools.wraps(run_node)
    def run_ours(tracer: Any, *args: Any) -> Any:
        if not wrappers_around(backend, getattr(tracer, "compiler_fn", None)):
            return run_node(tracer, *args)
        with python_kernels(composites.KERNELS):
            return run_checked(tracer, *args)

    dynamo_utils.run_node = run_ours
    _log_once_while_tracing(backend)


def _log_once_while_tracing(backend: Any) -> None:
    """For the methods that transformers adds to loggers, which show each message only once.

    Dynamo would break the graph at one, and trace all before it again for each enclosing frame.
    """
    call_method = LoggingLoggerVariable.call_method

    @functools.wraps(call_method)
    def call_or_log(logger: Any, frame: Any, name: str, args: Any, options: Any) -> Any:
        is_ours = wrappers_around(backend, frame.output.compiler_fn)
        is_constant = not options and all(x.is_python_constant() for x in args)
        if not (is_ours and is_constant and name in ("info_once", "warning_once")):
            return call_method(logger, frame, name, args, options)
        getattr(logger.value, name)(*[x.as_python_constant() for x in args])
        return ConstantVariable.create(None)

    LoggingLoggerVariable.call_method = call_or_log


def trace_like_eager(
    trace: Callable[[fx.GraphModule, Sequence[Any]], Compiled],
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
) -> tuple[Compiled, bool]:
    """Runs AOTAutograd's `trace` on one of Dynamo's graphs, with each call checked.

    Also says whether eager accepted them all, so that the result is just what `trace` returned.
    """
    errors: list[str] = []

    def eager(*args: Any) -> Any:
        return module.forward(*args)  # Looked up late, as each change of the graph replaces it.

    try:
        values = (node.meta.get("example_value") for node in module.graph.nodes)
        with _checking_calls(module, errors), attention_choice.for_tracing(values):
            compiled = trace(module, example_inputs)
    except Exception:
        if not errors:
            raise
        compiled = eager
    finally:
        probe.run.cache_clear()
    return _eager_until_accepted(eager, compiled, errors[0]) if errors else compiled, not errors


def _eager_until_accepted(eager: Compiled, compiled: Compiled, error: str) -> Compiled:
    """For a graph with a call that eager rejected on stand-ins: eager then raises its own error.

    If the first call passes, the stand-ins' values were at fault, and the rest are compiled. If it
    raises, a graph with symbolic sizes may still be valid for others, so each runs in eager once.
    """
    accepted: set[tuple[Any, ...]] = set()
    has_raised = False

    def run(*args: Any) -> Any:
        nonlocal has_raised
        if accepted and not has_raised:
            return compiled(*args)
        sizes = tuple(x if isinstance(x, int) else getattr(x, "shape", None) for x in args)
        if sizes in accepted:
            return compiled(*args)
        try:
            results = eager(*args)
        except Exception:
            has_raised = True
            raise
        if not accepted and not has_raised:
            # No error under UOPD_STRICT, as the graph is compiled from the next call on.
            cause = f"a call failed on made-up values ({error})"
            warnings.warn(
                f"uopd: {cause}, so its graph ran once in eager PyTorch.",
                FallbackWarning,
                stacklevel=2,
            )
        accepted.add(sizes)
        return results

    return run


@contextlib.contextmanager
def _checking_calls(module: fx.GraphModule, errors: list[str]) -> Iterator[None]:
    """Wraps the nodes' targets for a while, also in the bodies of checkpoints and the like."""

    def checked(function: Any, method: str | None) -> Any:
        def call(*args: Any, **options: Any) -> Any:
            if method and not torch.is_tensor(args[0]):
                return getattr(args[0], method)(*args[1:], **options)
            trace = functools.partial(function, *args, **options)
            traced, error = eager_check.check_call(function, args, options, trace)
            errors.extend([error] if error else [])
            return traced

        return call

    graphs = [each for each in module.modules() if isinstance(each, fx.GraphModule)]
    originals = []
    for node in [node for each in graphs for node in each.graph.nodes]:
        if function := eager_check.checked_function(node):
            originals.append((node, node.op, node.target))
            method = node.target if node.op == "call_method" else None
            node.op, node.target = "call_function", checked(function, method)
    try:
        for each in graphs:
            each.recompile()
        yield
    finally:
        for node, op, target in originals:
            node.op, node.target = op, target
        for each in graphs:
            each.recompile()
