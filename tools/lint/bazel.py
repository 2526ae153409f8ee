"""The Bazel commands that the linters need."""

import subprocess
from pathlib import Path

QUIET = ["--noshow_progress", "--ui_event_filters=-info"]


def query(expression: str) -> list[str]:
    command = ["tools/bazel.sh", "query", *QUIET, expression]
    return subprocess.check_output(command, text=True).split()


def fetch(repository: str) -> Path:
    """The folder of an external repository."""
    query(f"@{repository}//:{repository}")
    base = subprocess.check_output(["tools/bazel.sh", "info", *QUIET, "output_base"], text=True)
    return Path(base.strip(), "external", repository)


def build(labels: list[str]) -> None:
    subprocess.check_call(["tools/bazel.sh", "build", *QUIET, "--show_result=0", *labels])
