"""Large results on the CPU ask for transparent huge pages."""

import re
from pathlib import Path

import pytest
import torch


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
    x = torch.ones(3001, 4001).T  # Too large for malloc to reuse other tensors' memory.
    doubled, corner = torch.compile(lambda x: (x * 2, x[:2, :2] + 2), backend="uopd")(x)
    assert doubled.stride() == x.stride() and doubled.eq(2).all() and corner.eq(3).all()
    assert asks_for_huge_pages(doubled.data_ptr() + doubled.nbytes // 2)
    assert not asks_for_huge_pages(doubled.data_ptr() - 1)
