"""Runs test files of a tinygrad checkout through the daemon, strictly, and prints counts.

The tests come from the checkout, and tinygrad itself from the installed release. Exits with 1 if
a test fails that passes on tinygrad's own CPU back end and has no cause in exceptions.toml.
"""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

from tests.bench.contestant import peer_environment
from tests.bench.table import print_table
from tests.daemon_process import Daemon

ROOT = Path(__file__).parents[2]
REPORT = ROOT / "dist/conformance.json"
BACKEND = (
    "ops tensor dtype dtype_alu nn optim randomness symbolic_ops symbolic_jit tensor_variable jit"
)
FILES = [
    *(f"test/backend/test_{name}.py" for name in BACKEND.split()),
    *(f"test/unit/test_{name}.py" for name in ("assign", "function", "call", "invalid_tensor")),
]
FAILS_ON_TINYGRAD = "fails on tinygrad's own CPU back end too"


def read_log(path):
    """Outcomes by test, and the test that was running when the log ends."""
    outcomes, running = {}, None
    for event in map(json.loads, path.read_text().splitlines()):
        test = event.pop("test")
        if event["outcome"] in ("started", "finished"):
            running = test if event["outcome"] == "started" else None
        elif outcomes.get(test, {}).get("outcome") != "failed":  # One subtest is enough to fail.
            outcomes[test] = event
    return outcomes, running


def run_file(file, only, folder, environment, options):
    """Outcomes by test. After a crash or a timeout, carries on with the remaining tests."""
    log, choice, outcomes = folder / "log.jsonl", folder / "choice.json", {}
    environment = environment | {
        "CONFORMANCE_LOG": str(log),
        "CONFORMANCE_CHOICE": str(choice),
        "PYTHONPATH": str(ROOT),
        "RUN_SLOW": "1",
        "DERANDOMIZE_CI": "1",
    }
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "tests.conformance.plugin"]
    command += [f"--timeout={options.timeout}", "--timeout-method=thread", "-k", options.k, file]
    part = options.part if only is None else "1/1"
    while True:
        log.write_text("")
        choice.write_text(json.dumps({"done": list(outcomes), "only": only, "part": part}))
        run = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        found, running = read_log(log)
        outcomes |= found
        if running or (run.returncode not in (0, 5) and not found):
            cause = "timed out" if "+ Timeout +" in run.stdout else f"exited with {run.returncode}"
            details = (run.stdout + run.stderr)[-8000:]
            outcomes[running or file] = {"outcome": "failed", "message": cause, "details": details}
        if not running:
            return outcomes


def failures(outcomes):
    return [test for test, result in outcomes.items() if result["outcome"] == "failed"]


def explain(file, outcomes, folder, options):
    causes = tomllib.loads(Path(__file__).with_name("exceptions.toml").read_text())["exception"]
    unexplained = []
    for test in failures(outcomes):
        for exception in causes:
            if any(fnmatch.fnmatch(test, f"*{pattern}") for pattern in exception["tests"]):
                outcomes[test]["cause"] = exception["cause"]
        if "cause" not in outcomes[test]:
            unexplained.append(test)
    if unexplained and not options.no_baseline:
        baseline = run_file(file, unexplained, folder, peer_environment(folder), options)
        for test in set(failures(baseline)) & set(unexplained) - {file}:
            outcomes[test]["cause"] = f"{FAILS_ON_TINYGRAD}: {baseline[test]['message'][:100]}"


def print_report(report):
    rows = {file: Counter(r["outcome"] for r in tests.values()) for file, tests in report.items()}
    rows["all"] = sum(rows.values(), Counter())
    print_table(
        [
            {"file": file}
            | {kind: counts[kind] for kind in ("passed", "failed", "skipped")}
            | {"pass rate": f"{counts['passed'] / max(counts['passed'] + counts['failed'], 1):.1%}"}
            for file, counts in rows.items()
        ]
    )
    by_cause = {}
    for tests in report.values():
        for test in failures(tests):
            cause = tests[test].get("cause") or f"UNEXPLAINED: {tests[test]['message']}"
            by_cause.setdefault(cause, []).append(test)
    for cause, tests in sorted(by_cause.items()):
        print(cause, *tests, sep="\n    ")
    return rows["all"]["passed"] and not any(cause.startswith("UNEXPLAINED") for cause in by_cause)


def parse():
    parser = argparse.ArgumentParser("./dev conformance", description=__doc__)
    add = parser.add_argument
    add("checkout", type=Path)
    add("files", nargs="*", help="relative to the checkout; by default fifteen of them")
    add("-k", default="", help="choose tests, as in pytest")
    add("--failed", action="store_true", help="run only what failed before, and keep the rest")
    add("--worker", action="store_true", help="run programs on a worker")
    add("--device", default="cpu", help="as in UOPD_DEVICE; a GPU is used from the test's process")
    add("--no-baseline", action="store_true", help="don't try failures on tinygrad's back end")
    add("--part", default="1/1", help="I/N runs every Nth test from the Ith")
    add("--timeout", type=int, default=600, help="seconds for one test")
    add("--json", type=Path, default=REPORT, help="where outcomes and tracebacks go")
    options = parser.parse_intermixed_args()
    if options.worker and options.device != "cpu":
        parser.error("--worker runs on the CPU")
    if options.failed and not options.json.exists():
        parser.error(f"--failed needs an earlier run's {options.json}")
    options.earlier = json.loads(options.json.read_text()) if options.failed else {}
    options.files = options.files or list(options.earlier) or FILES
    for file in options.files:
        if not (options.checkout / file).is_file():
            parser.error(f"{options.checkout} has no {file}; is it a tinygrad checkout?")
    return options


def main():
    options = parse()
    report = options.earlier
    options.json.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, Daemon(Path(scratch, "daemon")) as daemon:
        folder = Path(scratch)
        for name in ("test", "extra", "examples"):
            (folder / name).symlink_to(options.checkout.resolve() / name)
        environment = peer_environment(folder) | {
            "UOPD_ADDRESS": daemon.address,
            "UOPD_STRICT": "1",
            "UOPD_EXECUTE": "worker" if options.worker else "local",
            "UOPD_DEVICE": options.device,
            "UOPD_DUMP_GRAPHS": os.environ.get("UOPD_DUMP_GRAPHS", ""),
        }
        if options.worker:
            daemon.wait_for_worker()
        for file in options.files:
            earlier = report.get(file, {})
            only = failures(earlier) if earlier and file not in earlier else None
            if only == []:
                continue
            outcomes = run_file(file, only, folder, environment, options)
            explain(file, outcomes, folder, options)
            report[file] = (earlier if only else {}) | outcomes
            options.json.write_text(json.dumps(report, indent=1) + "\n")
            print(f"{file}: {len(failures(outcomes))} of {len(outcomes)} failed", file=sys.stderr)
    return 0 if print_report(report) else 1


if __name__ == "__main__":
    sys.exit(main())
