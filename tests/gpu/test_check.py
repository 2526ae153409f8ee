"""The GPU check's runner, with real processes that pass, fail, crash and hang."""

import contextlib
import fcntl
import io
import sys
import textwrap
import threading

import pytest

from tests.e2e.graphs import doubling
from tests.faults.processes import eventually
from tests.gpu.check import record, samples, sources
from tests.gpu.check.record import Record
from tests.gpu.check.runner import GRACE_SECONDS, Part, Runner

PRELUDE = """
import fcntl, os, pathlib, subprocess, sys, time
from tests.gpu.check.record import Record
results = Record.of_this_process()
def dump(name):
    folder = pathlib.Path(os.environ["UOPD_DUMP_GRAPHS"])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("graph")
"""


@pytest.fixture
def runner(tmp_path, pytestconfig, monkeypatch):
    monkeypatch.chdir(pytestconfig.rootpath)
    return Runner(tmp_path / "results", 600)


def part(name, code, **options):
    return Part(name, [sys.executable, "-c", PRELUDE + textwrap.dedent(code)], **options)


def statuses(runner):
    return {e["part"]: e["status"] for e in record.read(runner.folder) if "status" in e}


def outcomes(results):
    return {name.rpartition(":")[2]: case["outcome"] for name, case in results.cases().items()}


def kept(runner):
    return sorted(f"{x.parent.name}/{x.name}" for x in runner.folder.glob("failures/*/*"))


def test_a_part_passes_only_if_it_says_so_and_ends_well(runner):
    passes = "dump('fine.pb'); results.finish('one', 'passed')\n"
    runner.run(
        [
            part("good", passes),
            part("skips", "results.finish('one', 'skipped')"),
            part("wrong", passes + "dump('bad.pb'); results.finish('a/b', 'failed', 'differs')"),
            part("crashes", passes + "results.start('two'); dump('bad.pb'); os.abort()"),
            part("silent", ""),
            part("broken", "import nothing_of_this_name"),
            part("peer", "results.finish('one', 'failed', 'no compiler')", required=False),
        ],
        600,
    )
    failed = ["broken", "crashes", "silent", "wrong"]
    expected = {"good": "passed", "skips": "skipped"} | dict.fromkeys([*failed, "peer"], "failed")
    assert statuses(runner) == expected and sorted(runner.unsuccessful) == failed
    assert runner.peers_without_result == ["peer"]
    assert kept(runner) == ["crashes.two/bad.pb", "wrong.a-b/bad.pb"]
    report = (runner.folder / "report.txt").read_text()
    for cause in ("a/b: differs", "Aborted", "nothing_of_this_name", "no compiler"):
        assert cause in report


HANGS = """
    import signal
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    lock = open(results.folder / "held", "w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    subprocess.Popen(["sleep", "600"], pass_fds=[lock.fileno()])
    results.finish("early", "passed")
    dump("stuck.pb")
    results.start("late")
    time.sleep(600)
"""


def test_a_stopped_part_keeps_its_results_and_leaves_no_process(runner):
    results = Record(runner.folder, "hangs")
    running = threading.Thread(target=runner.run, args=([part("hangs", HANGS)], 600))
    running.start()
    try:
        eventually(lambda: "late" in results.cases())
    finally:
        runner.interrupt()
        running.join()
    assert outcomes(results) == {"early": "passed", "late": "failed"}
    assert kept(runner) == ["hangs.late/stuck.pb"]
    with open(runner.folder / "held") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The part's child holds it for as long as it lives.


def test_limits_end_a_part_and_the_deadline_starts_no_more(runner):
    runner.run([part("slow", "time.sleep(600)")], GRACE_SECONDS + 1)
    runner.deadline = 0
    runner.run([part("next", "results.finish('one', 'passed')")], 600)
    assert statuses(runner) == {"slow": "unfinished", "next": "not run"}
    assert runner.unsuccessful == ["slow", "next"]


def test_the_tests_after_a_crash_get_a_new_process(runner, tmp_path):
    (file := tmp_path / "test_some.py").write_text(
        textwrap.dedent("""
            import os, pytest
            needs = pytest.mark.skipif(False, reason="needs an NVIDIA GPU")
            @needs
            def test_crashes(): os._exit(3)
            @needs
            def test_fails(): assert 1 == 2
            def test_needs_none(): assert False
            @needs
            def test_passes(): pass
            @pytest.mark.skipif(True, reason="needs two NVIDIA GPUs")
            def test_skips(): pass
        """)
    )
    code = f"from tests.gpu.check.cuda_tests import run; exit(run(results, '1/1', [{str(file)!r}]))"
    runner.run([part("tests", code, resumes=True)], 600)
    assert outcomes(Record(runner.folder, "tests")) == {
        "test_crashes": "failed",
        "test_fails": "failed",
        "test_passes": "passed",
        "test_skips": "skipped",
    }
    assert runner.unsuccessful == ["tests"]


def test_a_samples_failure_keeps_its_graph_and_the_kernels_source(runner):
    results = Record(runner.folder, "samples")

    def dump(name):
        results.graphs.mkdir(parents=True, exist_ok=True)
        (results.graphs / name).write_bytes(doubling(4).SerializeToString())

    with contextlib.redirect_stdout(samples.Listener(results, io.StringIO())):
        dump("fine.pb")
        print("bert (3 s): agrees with eager", flush=True)
        dump("model.pb")
        print("gpt2 (12 s): FAILED\nTraceback", flush=True)
        print("svd torch.float32: left to eager: no lowering")
        dump("op.pb")
        print("nn.functional.gelu torch.float32: failed: AssertionError: not close")
    sources.write(runner.folder, "sm_90", 600)
    model, op = "samples.gpt2/model", "samples.nn.functional.gelu-torch.float32/op"
    assert kept(runner) == [f"{model}.pb", f"{model}.txt", f"{op}.pb", f"{op}.txt"]
    assert "__global__" in (runner.folder / "failures" / f"{op}.txt").read_text()


def test_a_job_is_wrong_if_any_value_is_far_from_eagers():
    from tests.gpu.check.job import compare

    eager = {"loss": [10.0], "norms": [3.0, 4.0]}
    assert compare({"loss": [10.1], "norms": [3.0, 4.25]}, eager) == (0.05, "")
    assert "loss" in compare(eager | {"loss": [10.5]}, eager)[1]
    assert "norms" in compare(eager | {"norms": [3.0, 0.0]}, eager)[1]
    assert "norms" in compare(eager | {"norms": [3.0, float("nan")]}, eager)[1]
