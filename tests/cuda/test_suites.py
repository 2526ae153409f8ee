"""Runs each file of suites/ in a process that has the emulator in place of NVIDIA's libraries."""

import subprocess
import sys
from pathlib import Path

import pytest

SUITES = sorted(
    set(Path(__file__).parent.glob("suites/*.py")) - {Path(__file__).parent / "suites/conftest.py"}
)


@pytest.mark.parametrize("suite", SUITES, ids=lambda path: path.stem)
def test_a_suite_passes(suite):
    done = subprocess.run(
        [sys.executable, "-m", "tests.cuda", "pytest", "-q", suite],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
