"""Runs parts side by side, each in its own process group and within a time limit."""

from __future__ import annotations

import collections
import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.gpu.check import record
from tests.gpu.check.record import Record

# Between the SIGINT that lets a part print its totals, and the SIGKILL.
GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Part:
    name: str
    command: Sequence[str]
    # A peer's failure is reported, and is not uopd's.
    required: bool = True
    # It skips the cases that it has recorded, so it is started again after one of them kills it.
    resumes: bool = False


class Runner:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder = folder
        self.deadline = time.monotonic() + seconds
        self.unsuccessful: list[str] = []  # The required parts that did not pass.
        self.peers_without_result: list[str] = []  # The other parts that did not.
        self._is_interrupted = False
        (folder / "logs").mkdir(parents=True, exist_ok=True)

    def say(self, text: str) -> None:
        with open(self.folder / "report.txt", "a") as report:
            report.write(text + "\n")
        print(text, flush=True)

    def interrupt(self) -> None:
        """Ends the running parts, and starts no more. A signal handler may call it."""
        self._is_interrupted = True

    def run(self, parts: Sequence[Part], seconds: float) -> None:
        """Returns when all have ended, which is after `seconds` or the deadline at the latest."""
        end = min(time.monotonic() + seconds, self.deadline) - GRACE_SECONDS
        with ThreadPoolExecutor(len(parts)) as pool:
            list(pool.map(lambda part: self._run(part, end), parts))
        shutil.rmtree(self.folder / "pending", ignore_errors=True)

    def _has_time(self, end: float) -> bool:
        return time.monotonic() < end and not self._is_interrupted

    def _run(self, part: Part, end: float) -> None:
        results, start = Record(self.folder, part.name), time.monotonic()
        status, ending = "not run", "no time was left"
        while self._has_time(end):
            code = self._run_process(part, results, end)
            ending = _describe_ending(code, self._is_interrupted)
            cases = results.cases()
            unfinished = [name for name, case in cases.items() if case["outcome"] == "running"]
            for name in unfinished:
                results.finish(name, "failed", ending)
            if code != 0 and any(results.graphs.glob("*.pb")):
                results.finish("the last graphs", "failed", ending)
            outcomes = {case["outcome"] for case in results.cases().values()}
            if code is None:
                status = "unfinished"
            elif code or "failed" in outcomes or not outcomes:
                status = "failed"
            else:
                status = "skipped" if outcomes == {"skipped"} else "passed"
            if not (part.resumes and code and unfinished):
                break
        seconds = round(time.monotonic() - start, 1)
        results.add(status=status, ending=ending, seconds=seconds)
        if status not in ("passed", "skipped"):
            (self.unsuccessful if part.required else self.peers_without_result).append(part.name)
        self.say(self._summary(part, status, ending, seconds, results.cases()))

    def _run_process(self, part: Part, results: Record, end: float) -> int | None:
        """Its exit status, or None if it had to be stopped. Nothing that it started outlives it."""
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
            open(self._log(part), "ab") as log,
        ):
            variables = {
                record.FOLDER: str(self.folder),
                record.PART: part.name,
                record.SECONDS: str(end - time.monotonic()),
                "UOPD_DUMP_GRAPHS": str(results.graphs),
                "PYTHONUNBUFFERED": "1",
                "PYTHONFAULTHANDLER": "1",
                # Every cache starts empty, and none stays on the machine.
                **dict.fromkeys(
                    ("TMPDIR", "XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"),
                    scratch,
                ),
            }
            process = subprocess.Popen(
                part.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | variables,
                start_new_session=True,
            )
            try:
                while (code := process.poll()) is None and self._has_time(end):
                    time.sleep(_POLL_SECONDS)
                if code is None:
                    process.send_signal(signal.SIGINT)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(GRACE_SECONDS)
                return code
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                # A process that is stuck in the GPU's driver may not even die.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)

    def _log(self, part: Part) -> Path:
        return self.folder / "logs" / f"{part.name}.txt"

    def _summary(
        self, part: Part, status: str, ending: str, seconds: float, cases: dict[str, dict[str, Any]]
    ) -> str:
        counts = collections.Counter(case["outcome"] for case in cases.values())
        notes = [f"{counts[x]} {x}" for x in ("passed", "failed", "skipped") if counts[x]]
        notes = notes if len(cases) > 1 else []
        if status not in ("passed", "skipped") and ending:
            notes.append(ending)
        shown = status if status in ("passed", "skipped") else status.upper()
        lines = [f"{part.name}: {shown} in {seconds:.0f} s" + "".join(f", {x}" for x in notes)]
        for name, case in cases.items():
            if case.get("detail") and (case["outcome"] in ("failed", "total") or len(cases) == 1):
                lines.append(f"    {name}: {' '.join(case['detail'].split())[:400]}")
        if status == "failed" and not counts["failed"]:
            log = self._log(part).read_text(errors="replace").splitlines()
            lines += [f"    | {line[:300]}" for line in log[-5:]]
        return "\n".join(lines)


def _describe_ending(code: int | None, is_interrupted: bool) -> str:
    if code is None:
        return "it was interrupted" if is_interrupted else "it reached its time limit"
    if code < 0:
        return f"its process died of signal {-code} ({signal.strsignal(-code)})"
    return f"its process exited with status {code}" if code else ""
