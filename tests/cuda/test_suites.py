"""Runs tests in processes that have the emulator in place of NVIDIA's libraries."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.test_opencl import TRAINING

ROOT = Path(__file__).parents[2]
SUITES = sorted(path for path in ROOT.glob("tests/cuda/suites/*.py") if path.stem != "conftest")
IS_THOROUGH = "UOPD_TEST_THOROUGH" in os.environ


def emulated(*words, **variables):
    return subprocess.run(
        [sys.executable, "-m", "tests.cuda", *words],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )


def output_of(*words, **variables):
    done = emulated(*words, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("suite", SUITES, ids=lambda path: path.stem)
def test_a_suite_passes(suite):
    output_of("pytest", "-q", suite)


def test_schedules_are_right_whatever_their_steps():
    output_of("pytest", "-q", "tests/gpu/test_steps.py")


@pytest.mark.parametrize("flags", [["--gpus=sm_80"], ["--asan"]], ids=" ".join)
def test_every_kind_of_kernel_agrees_with_the_cpu(flags):
    selftest = ["uop", "selftest", "--device=cuda", "--size=64", "--json"]
    rows = json.loads(output_of(*flags, *["--real-nvrtc"] * IS_THOROUGH, *selftest))
    assert len(rows) >= 15 and {row["result"] for row in rows} == {"ok"}


def test_random_graphs_agree_with_the_interpreter_under_the_sanitizer():
    subprocess.run(["tools/bazel.sh", "build", "//tests/reference:compare"], cwd=ROOT, check=True)
    count = 300 if IS_THOROUGH else 15
    compare = ["bazel-bin/tests/reference/compare", "--device=cuda", "1000", str(count)]
    assert f"{count} graphs agreed" in output_of("--asan", *compare)


def test_tinygrad_gets_its_own_results_under_the_sanitizer():
    output_of("--asan", "python", "-c", TRAINING, "mlp_train", UOPD_DEVICE="cuda")


OVERRUN = """
import sys, contextlib, numpy
from tests.cuda.cuda_api import CudaError, context, run
source = '''extern "C" __global__ void kernel(int* x, long long i, long long j) {
  extern __shared__ int shared[];
  x[i] = shared[j];
}'''
with context(), contextlib.suppress(CudaError):
    run(source, numpy.zeros(8, "i4"), *map(int, sys.argv[1:]), threads=1, shared=32)
"""


@pytest.mark.parametrize("indices", [("8", "7"), ("7", "8")], ids=["global", "shared"])
def test_the_sanitizer_catches_an_overrun(indices):
    done = emulated("--asan", "python", "-c", OVERRUN, *indices)
    assert done.returncode != 0 and "ERROR: AddressSanitizer" in done.stderr, done.stderr


def test_a_fault_that_the_program_ignores_fails_the_run():
    done = emulated("python", "-c", OVERRUN, "8", "7")
    assert done.returncode != 0 and "broke CUDA's rules" in done.stderr, done.stderr
