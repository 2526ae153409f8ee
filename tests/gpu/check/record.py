"""The folder of results, which every part adds to as it goes, so that a crash loses nothing."""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

# How a part's process learns where it stands. The test suite keeps variables with this prefix.
FOLDER, PART, SECONDS = (f"UOPD_TEST_CHECK_{name}" for name in ("FOLDER", "PART", "SECONDS"))

# A sample has a forward and a backward graph, each perhaps in a few pieces.
_GRAPHS_KEPT = 6


def read(folder: Path) -> list[dict[str, Any]]:
    """Every event so far, but one that is still being written."""
    path = folder / "results.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")[-120:]


class Record:
    """One part's results. Its clients dump their graphs into `graphs`."""

    def __init__(self, folder: Path, part: str) -> None:
        self.folder, self.part = folder, part
        self.graphs = folder / "pending" / part

    @classmethod
    def of_this_process(cls) -> Record:
        return cls(Path(os.environ[FOLDER]), os.environ[PART])

    def add(self, **event: Any) -> None:
        # One write to a file that is open for appending, so parts do not mix their lines.
        with open(self.folder / "results.jsonl", "ab", buffering=0) as file:
            file.write(json.dumps({"part": self.part} | event).encode() + b"\n")

    def events(self) -> list[dict[str, Any]]:
        return [event for event in read(self.folder) if event["part"] == self.part]

    def cases(self) -> dict[str, dict[str, Any]]:
        """The latest of each case's fields."""
        merged: dict[str, dict[str, Any]] = {}
        for event in self.events():
            if "case" in event:
                merged.setdefault(event["case"], {}).update(event)
        return merged

    def start(self, case: str, **figures: Any) -> None:
        """Until the case is finished, the end of its process counts as its failure."""
        self.add(case=case, outcome="running", **figures)

    def finish(self, case: str, outcome: str, detail: str = "", **figures: Any) -> None:
        """Keeps the latest graphs if the outcome is "failed", and deletes the others."""
        self.add(case=case, outcome=outcome, detail=detail, **figures)
        dumped = sorted(self.graphs.glob("*.pb"), key=lambda path: path.stat().st_mtime_ns)
        if outcome == "failed":
            for path in dumped[-_GRAPHS_KEPT:]:
                self.keep(case, path)
        shutil.rmtree(self.graphs, ignore_errors=True)

    def keep(self, case: str, graph: Path) -> None:
        home = self.folder / "failures" / f"{self.part}.{file_name(case)}"
        home.mkdir(parents=True, exist_ok=True)
        graph.rename(home / file_name(graph.name))
