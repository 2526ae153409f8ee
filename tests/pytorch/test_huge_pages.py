"""Large results on the CPU ask for transparent huge pages."""

import re
from pathlib import Path
from unittest import mock

import pytest
import torch

from uopd.torch import huge_pages


def asks_for_huge_pages(address):
    mappings = r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$"
    text = Path("/proc/self/smaps").read_text()
    for start, end, flags in re.findall(mappings, text, re.MULTILINE | re.DOTALL):
        if int(start, 16) <= address < int(end, 16):
            return "hg" in flags.split()
    raise LookupError(f"{address:#x} is not mapped")


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="the kernel has no huge pages"
)
def test_a_large_result_asks_for_huge_pages_within_its_own_bytes():
    x = torch.ones(3001, 4001).T
    # The flags around the result say nothing: malloc may reuse an earlier result's memory.
    with mock.patch.object(huge_pages, "_madvise", side_effect=huge_pages._madvise) as madvise:
        doubled, corner = torch.compile(lambda x: (x * 2, x[:2, :2] + 2), backend="uopd")(x)
    assert doubled.stride() == x.stride() and doubled.eq(2).all() and corner.eq(3).all()
    assert asks_for_huge_pages(doubled.data_ptr() + doubled.nbytes // 2)
    madvise.assert_called_once()
    start, length, _ = madvise.call_args.args
    assert doubled.data_ptr() <= start and start + length <= doubled.data_ptr() + doubled.nbytes
    assert length > doubled.nbytes - huge_pages.LEAST_BYTES
