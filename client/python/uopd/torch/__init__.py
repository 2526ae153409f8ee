"""The backend of torch.compile(model, backend="uopd"). docs/pytorch.md describes it."""

from uopd.torch.ahead import compile_ahead
from uopd.torch.backend import compile_graph
from uopd.torch.compiled_graph import eager_ops
from uopd.torch.trainers import compile_model

__all__ = ["compile_ahead", "compile_graph", "compile_model", "eager_ops"]
