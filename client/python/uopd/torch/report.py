"""What `compile_ahead` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class KernelRow(NamedTuple):
    """The totals of all launches of one kernel."""

    name: str
    launches: int
    flops: int
    bytes_accessed: int


@dataclass(frozen=True)
class Report:
    """The cost of one call and its backward pass. `print` shows it with the table of kernels."""

    target: str
    flops: int
    bytes_accessed: int  # Each launch's inputs and outputs, once.
    # The most that activations and a program's arena take at one time. Inputs, parameters and
    # their gradients are not counted.
    peak_bytes: int
    launches: int
    kernels: int  # Distinct ones.
    by_kernel: tuple[KernelRow, ...]  # The one that moves the most bytes first.

    def __str__(self) -> str:
        summary = (
            f"{self.target}: {self.flops / 1e9:,.2f} GFLOP, {self.bytes_accessed / 1e6:,.1f} MB"
            f" accessed, {self.peak_bytes / 1e6:,.1f} MB at the peak,"
            f" {self.launches} launches of {self.kernels} kernels"
        )
        heading = f"{'launches':>8}  {'GFLOP':>12}  {'MB':>12}  kernel"
        rows = [
            f"{x.launches:8}  {x.flops / 1e9:12,.2f}  {x.bytes_accessed / 1e6:12,.1f}  {x.name}"
            for x in self.by_kernel
        ]
        return "\n".join([summary, heading, *rows])
