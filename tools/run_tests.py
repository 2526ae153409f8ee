"""Runs Bazel's tests and pytest, and ends with one count of both.

Usage: python -m tools.run_tests [PATH...]
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

BAZEL_FOUND_NO_TESTS = 4
PYTEST_FOUND_NO_TESTS = 5


def count_cases(junit_report: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(junit_report).iter("testcase"):
        if case.find("failure") is not None or case.find("error") is not None:
            counts["failed"] += 1
        elif case.find("skipped") is not None or case.get("status") == "notrun":
            counts["skipped"] += 1
        else:
            counts["passed"] += 1
    return counts


def with_exit_status(counts: Counter[str], succeeded: bool) -> Counter[str]:
    """A crash or a build error leaves no failed case in the reports, but is a failure."""
    if not succeeded:
        counts["failed"] = max(counts["failed"], 1)
    return counts


def run_bazel(arguments: list[str], scratch: Path) -> Counter[str]:
    events = scratch / "events.json"
    flags = ["--keep_going", "--test_summary=short", f"--build_event_json_file={events}"]
    status = subprocess.call(["tools/bazel.sh", "test", *flags, *arguments])
    counts: Counter[str] = Counter()
    for line in events.read_text().splitlines() if events.exists() else []:
        result = json.loads(line).get("testResult", {})
        for output in result.get("testActionOutput", []):
            if output["name"] == "test.xml":
                cases = count_cases(Path(unquote(urlparse(output["uri"]).path)))
                counts += with_exit_status(cases, result["status"] == "PASSED")
    return with_exit_status(counts, status in (0, BAZEL_FOUND_NO_TESTS))


def run_pytest(paths: list[str], scratch: Path) -> Counter[str]:
    report = scratch / "pytest.xml"
    status = subprocess.call([sys.executable, "-m", "pytest", "-q", f"--junitxml={report}", *paths])
    counts = count_cases(report) if report.exists() else Counter()
    return with_exit_status(counts, status in (0, PYTEST_FOUND_NO_TESTS))


def main() -> int:
    paths = sys.argv[1:]
    packages = [path for path in paths if any(Path(path).rglob("BUILD.bazel"))]
    patterns = [f"{Path(path)}/..." for path in packages] if paths else ["//..."]
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        if patterns:
            counts += run_bazel(patterns, Path(scratch))
        counts += run_pytest(paths, Path(scratch))
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 0 if counts["passed"] and not counts["failed"] else 1


if __name__ == "__main__":
    sys.exit(main())
