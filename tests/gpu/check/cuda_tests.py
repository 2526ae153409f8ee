"""The part that runs the tests that need an NVIDIA GPU, and those of unusual kernel steps.

Usage: python -m tests.gpu.check.cuda_tests DEVICE I/N
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from tests.gpu.check.record import Record

# The words by which a test's `skipif` marker says that it belongs here.
REASON = "NVIDIA GPU"
STEPS = Path("tests/gpu/test_steps.py")


class Plugin:
    """Runs every Nth chosen test that has no result yet, and records each result at once."""

    def __init__(self, results: Record, share: str) -> None:
        self._results = results
        self._first, self._stride = map(int, share.split("/"))
        self._reports: list[pytest.TestReport] = []

    def pytest_sessionstart(self) -> None:
        # By now the suite has cleared the variables that it inherited.
        os.environ["UOPD_DUMP_GRAPHS"] = str(self._results.graphs)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        def is_chosen(item: pytest.Item) -> bool:
            reasons = (marker.kwargs.get("reason", "") for marker in item.iter_markers("skipif"))
            return item.path.name == STEPS.name or any(REASON in reason for reason in reasons)

        share, done = (
            list(filter(is_chosen, items))[self._first - 1 :: self._stride],
            self._results.cases(),
        )
        items[:] = [item for item in share if item.nodeid not in done]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._results.finish(report.nodeid, "failed", report.longreprtext[-2000:])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        self._results.start(item.nodeid)
        self._reports.clear()
        handled = yield
        failures: list[Any] = [report for report in self._reports if report.failed]
        for report in failures:
            print(f"\n{report.longreprtext}")  # pytest's own summary is lost if the process dies.
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            # After a fault on the device every call fails. This one then ends the process, with
            # the test still running, and the remaining tests get a new one.
            torch.cuda.synchronize()
        if failures:
            crash = getattr(failures[0].longrepr, "reprcrash", None)
            detail = crash.message if crash else failures[0].longreprtext
            self._results.finish(item.nodeid, "failed", detail[:2000])
        else:
            skipped = any(report.skipped for report in self._reports)
            self._results.finish(item.nodeid, "skipped" if skipped else "passed")
        return handled


def run(results: Record, share: str, files: list[Path]) -> int:
    flags = [
        "-q",
        "--tb=short",
        "--no-summary",
        "-p",
        "no:cacheprovider",
        "--continue-on-collection-errors",
    ]
    status = pytest.main([*flags, *map(str, files)], plugins=[Plugin(results, share)])
    # Failures are in the record, and a process that resumes may find nothing left.
    expected = (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
    return 0 if status in expected else status


def main(device: str, share: str) -> int:
    # The machine's other pytest plugins may be slow to import, or change what tests do.
    os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "UOPD_TEST_DEVICE": device}
    files = sorted(Path("tests/pytorch").glob("test_*.py"))
    # Collecting a file takes seconds. DEVICES gives a test a case with that marker.
    files = [file for file in files if re.search(f"{REASON}|DEVICES", file.read_text())]
    return run(Record.of_this_process(), share, [*files, STEPS])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
