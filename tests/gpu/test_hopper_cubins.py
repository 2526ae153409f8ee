"""Compiles Hopper's kernels with NVRTC and reads the machine code. Nothing here runs on a GPU."""

import os
import subprocess

import pytest

from tests.gpu.check.candidates import program_of
from tests.gpu.hopper_graphs import ATTENTION, FULL_SIZE, PRODUCTS, product
from tests.gpu.test_cubins import DISASSEMBLER, NVRTC, cubins_in, pytestmark  # noqa: F401
from uopd.user_daemon import find_program

USUAL = ("gated product 8200x3080x776", "causal attention 32x4096x128")


@pytest.mark.parametrize("name", FULL_SIZE if "UOPD_TEST_THOROUGH" in os.environ else USUAL)
def test_kernels_are_pipelined_and_nothing_spills(tmp_path, monkeypatch, name):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(NVRTC.parent))
    emitter, build = FULL_SIZE[name]
    (graph := tmp_path / "graph.pb").write_bytes(build().SerializeToString())
    count = 0
    for cubin in cubins_in(program_of(graph, "sm_90", f"--emitter={emitter}")):
        if b"sm_90a" not in cubin:
            continue
        count += 1
        (tmp_path / "kernel.cubin").write_bytes(cubin)
        code = subprocess.check_output([DISASSEMBLER, "-c", tmp_path / "kernel.cubin"], text=True)
        assert "UTMALDG" in code and code.count("USETMAXREG") == 2 and " STL" not in code
        # Where ptxas serializes wgmma, each product is followed by a wait.
        assert 0 < 2 * code.count("WARPGROUP.DEPBAR") <= code.count("HGMMA")
    assert count == (3 if emitter == ATTENTION else 1)


def test_an_emitter_that_accepts_no_kernel_is_an_error(tmp_path):
    (graph := tmp_path / "graph.pb").write_bytes(product(256, 256, 256).SerializeToString())
    command = [find_program("uop"), "source", graph, "--target=sm_80", f"--emitter={PRODUCTS}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0 and f'has an emitter named "{PRODUCTS}"' in done.stderr
