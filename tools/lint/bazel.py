"""The Bazel commands that the linters need."""

import subprocess

QUIET = ["--noshow_progress", "--ui_event_filters=-info"]


def query(expression: str) -> list[str]:
    command = ["tools/bazel.sh", "query", *QUIET, expression]
    return subprocess.check_output(command, text=True).split()


def build(labels: list[str]) -> None:
    subprocess.check_call(["tools/bazel.sh", "build", *QUIET, "--show_result=0", *labels])
