"""Fake tensors on a device that this machine need not have, in place of the user's own."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from uopd.errors import UnsupportedError

aten = torch.ops.aten


class StandIns(FakeTensorMode):
    """While it is entered, eager ops compute only shapes. `replace` makes the tensors for them."""

    supports_higher_order_operators = True

    def __init__(self, device: torch.device) -> None:
        super().__init__(allow_non_fake_inputs=True, allow_fallback_kernels=True)
        self._device = device
        self._tensors: dict[int, tuple[Tensor, Tensor]] = {}  # By the id of the first.
        self._storages: dict[int, torch.UntypedStorage] = {}

    def replace(self, value: Any, is_owned: bool) -> Any:
        """A variable that names the CPU is taken to be the job's `device`, so it moves too."""
        if not isinstance(value, Tensor):
            if self._device.type == "cpu" or value not in ("cpu", torch.device("cpu")):
                return value
            return self._device.type if isinstance(value, str) else self._device
        is_plain = type(value) in (Tensor, torch.nn.Parameter) and value.layout == torch.strided
        if not is_plain or value.is_nested or value.is_quantized:
            return value
        if id(value) not in self._tensors:
            # Other scalars, such as an optimizer's count of steps, stay on a GPU's host.
            stays = value.is_cpu and not (is_owned or value.dim() or value.requires_grad)
            fake = self._fake(value, value.device if stays else self._device)
            self._tensors[id(value)] = value, fake
        return self._tensors[id(value)][1]

    def _fake(self, x: Tensor, device: torch.device) -> Tensor:
        real = x.untyped_storage()
        storage = self._storages.setdefault(
            real._cdata, torch.UntypedStorage(real.nbytes(), device="meta")
        )
        with torch.inference_mode(x.is_inference()), torch.enable_grad():
            meta = torch.empty(0, dtype=x.dtype, device="meta")
            meta.set_(storage, x.storage_offset(), x.shape, x.stride())
            torch._C._set_conj(meta, x.is_conj())
            torch._C._set_neg(meta, x.is_neg())
            fake: Tensor = FakeTensor(self, meta.requires_grad_(x.requires_grad), device)
            with self:
                if isinstance(x, torch.nn.Parameter):
                    fake = torch.nn.Parameter(fake, x.requires_grad)
                elif not x.is_leaf:
                    fake = fake.clone()
                if x.is_leaf and x.grad is not None:
                    fake.grad = torch.empty_like(fake)
        vars(fake).update(vars(x))  # Such as the marks of torch._dynamo.mark_dynamic.
        return fake

    def _call_higher_order(self, op: Any, *args: Any, **options: Any) -> Any:
        """Runs each branch, and the body of a loop, once."""
        if op.name() == "while_loop":
            condition, body, carried, others = args
            with self:
                condition(*carried, *others)
                return body(*carried, *others)
        if op.name() == "while_loop_stack_output":  # It has a row for each turn of the loop.
            raise fake_tensor.DynamicOutputShapeException(op)
        return op.python_key_table[FakeTensorMode](self, *args, **options)

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            if isinstance(func, torch._ops.HigherOrderOperator):
                return self._call_higher_order(func, *args, **kwargs or {})
            return super().dispatch(func, types, args, kwargs or {})
        except fake_tensor.DataDependentOutputException:
            warnings.warn(
                f"uopd: compile_ahead has no values for {func}, so it assumed 1 or True. If the job"
                " takes another path, or compiles the value in, it will need other programs.",
                RuntimeWarning,
                stacklevel=2,
            )
            is_item = func is aten._local_scalar_dense.default
            return torch._prims_common.dtype_to_type(args[0].dtype)(1) if is_item else True
        except fake_tensor.DynamicOutputShapeException:
            raise UnsupportedError(
                f"compile_ahead cannot pass {func}, as the shape of its result depends on values"
            ) from None
