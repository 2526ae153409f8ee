"""The parts that run `tests.pytorch.conformance`, with its arguments, and record what it prints."""

from __future__ import annotations

import contextlib
import io
import re
import shutil
import sys
from typing import TextIO

from tests.gpu.check.record import Record
from tests.pytorch import conformance

_OP, _MODEL = r"(\S+ (?:torch\.\w+|error sample))", r"(\S+) \(\d+ s\)"
# Each pattern finds a case and its detail.
_LINES = {
    "failed": re.compile(rf"{_OP}: failed: (.*)|{_MODEL}: FAILED\n(.*)", re.DOTALL),
    "passed": re.compile(rf"{_MODEL}: (agrees with eager)"),
    "noted": re.compile(rf"{_OP}: (.*)", re.DOTALL),
}
_TOTALS = re.compile(r"(OpInfo (?:error )?samples): (.*)")


class Listener(io.TextIOBase):
    """Records a result while it is printed, when the latest graphs are still that result's."""

    def __init__(self, results: Record, output: TextIO) -> None:
        self._results, self._output = results, output
        self._text = ""

    def write(self, text: str) -> int:
        self._text += text
        if text == "\n":  # What `print` ends with.
            printed, self._text = self._text[:-1], ""
            self._note(printed)
        return self._output.write(text)

    def _note(self, printed: str) -> None:
        if totals := _TOTALS.match(printed):
            # Not `finish`: if the run was interrupted, the latest graphs may be why.
            self._results.add(case=totals[1], outcome="total", detail=totals[2])
            return
        for outcome, pattern in _LINES.items():
            if found := pattern.match(printed):
                case, detail = (group for group in found.groups() if group is not None)
                if outcome == "noted":
                    case = f"{case}: {detail.partition(':')[0]}"
                self._results.finish(case, outcome, detail)
                return


def main() -> int:
    results = Record.of_this_process()
    with contextlib.redirect_stdout(Listener(results, sys.stdout)):  # type: ignore[type-var]
        status = conformance.main()
    # The graphs that are left came after the last failure.
    shutil.rmtree(results.graphs, ignore_errors=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
