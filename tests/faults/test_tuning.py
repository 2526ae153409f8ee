"""Searches, and who gets their winners. Whether a search finds one is a matter for benchmarks."""

import concurrent.futures
import ctypes
import hashlib
import json
import os
import re
import signal
import struct
import subprocess

import numpy as np

from tests.faults.graphs import INPUT, check_sums, check_sums_in, run_here, sums
from tests.faults.processes import eventually, is_running, run, status_field
from tests.faults.rpc import Session, fails
from uopd import runtime
from uopd.client import Client
from uopd.device import Device
from uopd.graph import GraphBuilder
from uopd.settings import Settings
from uopd.user_daemon import find_program
from uopd.v1.graph_pb2 import FLOAT32, INT32, Node

MODEL = "Model T"
KERNEL, TUNING = 2, 3
HEADER = b"uopd-cache\n" + struct.pack("<I", 1)


def record(kind, key, payload):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    body = struct.pack("<IB", 1, kind) + key + payload
    return struct.pack("<I", len(body) + 8) + body + struct.pack("<Q", xxh3(body, len(body)))


def kernel_key(daemon, graph):
    key = daemon.stub.compile(graph).key
    return daemon.stub.call("ShowEntry", key_prefix=key.hex()).kernels[0].key


def plant_winner(daemon, model=MODEL, graph=None, steps=b""):
    """Imports what a search stores when it wins: `graph`'s kernel, or else one that adds 2, in
    place of the one that adds 1."""
    default, other = kernel_key(daemon, sums(1)), kernel_key(daemon, graph or sums(2))
    archive = daemon.stub.export()
    start = archive.index(struct.pack("<IB", 1, KERNEL) + other)
    (size,) = struct.unpack_from("<I", archive, start - 4)
    kernel = archive[start + 37 : start + size - 8]
    winner = hashlib.sha256(b"winner\0" + default + model.encode()).digest()
    edition = hashlib.sha256(b"edition\0" + bytes(32) + model.encode()).digest()
    records = record(KERNEL, winner, kernel) + record(TUNING, edition, b"1")
    if steps:
        records += record(TUNING, hashlib.sha256(b"steps\0" + bytes(32) + kernel).digest(), steps)
    daemon.stub.import_archive(HEADER + records + bytes(4))


def viz(daemon, key):
    """What the key's page shows: its one kernel, and its notes."""
    page = daemon.folder / "page.html"
    done = run("uop", "viz", key.hex()[:16], "-o", page, "--no_run", f"--address={daemon.address}")
    assert done.returncode == 0, done.stderr
    story = json.loads(re.search(r'id="story">(.*?)</script>', page.read_text(), re.DOTALL)[1])
    (kernel,) = story["kernels"]
    return kernel, " ".join(story["notes"])


def kinds(daemon):
    return [entry.kind for batch in daemon.stub.call("ListEntries") for entry in batch.entries]


def ask(daemon, job="", model=MODEL):
    return daemon.stub.compile(sums(1), job=job, device_model=model)


def test_a_running_job_keeps_its_bytes_and_later_jobs_get_the_winner_on_any_daemon(start):
    redis = start.redis()
    a, b = start.daemon(redis.flag), start.daemon(redis.flag)
    before = ask(a, "early")
    plant_winner(a)
    for daemon in (b, a):
        assert ask(daemon, "early").program == before.program
        check_sums(ask(daemon, "late"), 2)
        check_sums(ask(daemon), 2)
        check_sums(ask(daemon, model="another model"), 1)
    for response in (before, ask(a), ask(a, "late")):
        assert b.stub.call("GetProgram", key=response.key).program == response.program

    redis.kill()
    a.stop()
    a.start()
    assert ask(a, "early").program == before.program
    check_sums(ask(a), 2)


def test_a_job_keeps_its_bytes_when_the_shared_tier_forgets_them(start):
    redis = start.redis()
    a, b = start.daemon(redis.flag), start.daemon(redis.flag)
    before = ask(a, "early")
    redis.command("FLUSHALL")
    plant_winner(b)
    eventually(lambda: redis.command("KEYS", f"*{before.key.hex()}"))
    assert ask(b, "early").program == before.program


def test_daemons_without_their_shared_tier_agree_on_the_defaults(start):
    redis = start.redis()
    a, b = start.daemon(redis.flag), start.daemon(redis.flag)
    redis.kill()
    plant_winner(a)
    check_sums(ask(a), 2)
    assert ask(a, "job").program == ask(b, "job").program


def test_every_client_names_its_job_and_its_device(start, tmp_path, monkeypatch):
    daemon = start.daemon("--local_workers=1")
    (tmp_path / "graph").write_bytes(sums(1).SerializeToString())
    np.save(tmp_path / "in.npy", INPUT)

    def addends(job):
        monkeypatch.setenv("UOPD_JOB", job)
        out = np.zeros_like(INPUT)
        program = Client(Settings(addresses=(daemon.address,), job=job)).compile(sums(1))
        program.run([INPUT.ctypes.data, out.ctypes.data], [INPUT.nbytes] * 2)
        found = [out[0]]
        for where in ("local", "worker"):
            files = [tmp_path / "graph", tmp_path / "in.npy", f"--output={tmp_path / 'out.npy'}"]
            done = run("uop", "run", *files, f"--execute={where}", f"--address={daemon.address}")
            assert done.returncode == 0, done.stderr
            found.append(np.load(tmp_path / "out.npy")[0])
        return found

    assert addends("early") == [1, 1, 1]
    plant_winner(daemon, runtime.device_model())
    assert (addends("early"), addends("late")) == ([1, 1, 1], [2, 2, 2])


def test_winners_travel_in_exports(start):
    source, copy = start.daemon(), start.daemon()
    plant_winner(source)
    check_sums(ask(copy), 1)
    copy.stub.import_archive(source.stub.export())
    check_sums(ask(copy), 2)


def test_a_page_shows_the_kernels_that_its_key_is_served_with(start):
    daemon = start.daemon()
    g = GraphBuilder()
    x, out = (g.parameter(INT32, INPUT.shape) for _ in range(2))
    value = g.contiguous(g.elementwise(Node.ADD, x, g.constant(1, INT32)))
    narrow = g.build(g.assign(out, value))
    narrow.nodes[value.index].hints.hints.add(step="lanes", amount=2)
    plain, early = ask(daemon, model="").key, ask(daemon, "early", model="").key
    kernel = kernel_key(daemon, sums(1))
    assert viz(daemon, early)[1] == ""

    plant_winner(daemon, runtime.device_model(), narrow, b"lanes=2")
    shown, notes = viz(daemon, plain)
    assert "lanes=2" not in shown["steps"]
    latest = ask(daemon, model="").key
    assert notes.endswith(f"uop viz {latest.hex()}")
    assert viz(daemon, early)[1] == notes
    for key in (latest, kernel, ask(daemon, "late", model="").key):
        shown, notes = viz(daemon, key)
        assert (shown["tunedSteps"], notes) == (["lanes=2"], "")
        assert "lanes=2" in shown["steps"]


def test_a_page_says_when_the_daemon_serves_other_code(start):
    daemon = start.daemon()
    plant_winner(daemon)
    assert "The daemon's code differs" in viz(daemon, ask(daemon).key)[1]


def matmul(n):
    g = GraphBuilder()
    out, a, b = (g.parameter(FLOAT32, shape) for shape in [(n, 1, n), (n, n, 1), (1, n, n)])
    return g.build(g.assign(out, g.reduce(Node.ADD, g.elementwise(Node.MUL, a, b), [1])))


def test_a_search_times_candidates_and_leaves_a_right_program(start):
    daemon = start.daemon("--local_workers=1")
    daemon.stub.compile(matmul(100))
    result = run("uop", "tune", "--budget=1s", "--json", f"--address={daemon.address}")
    assert result.returncode == 0, result.stderr
    # On a busy machine, a second may not be enough for one candidate.
    rows = json.loads(result.stdout)
    assert len(rows) <= 1
    assert list(daemon.stub.call("Tune", budget_seconds=3600, timeout=300)) or rows
    assert daemon.stat("candidates_rejected") == 0
    assert not list(daemon.stub.call("Tune", budget_seconds=20))  # Nothing is left to try.

    a, b = np.random.default_rng(0).standard_normal((2, 100, 100), np.float32)
    out = np.zeros_like(a)
    run_here(daemon.stub.compile(matmul(100)), out, a, b)
    np.testing.assert_allclose(out, a @ b, atol=1e-3)
    shown, notes = viz(daemon, daemon.stub.compile(matmul(100)).key)
    assert (bool(shown["tunedSteps"]), notes) == (daemon.stat("kernels_tuned") > 0, "")


def test_an_interrupted_search_prints_what_it_found(start):
    daemon = start.daemon("--local_workers=1")
    for n in range(100, 110):
        daemon.stub.compile(matmul(n))
    words = ["tune", "--json", f"--address={daemon.address}"]
    command = [find_program("uop"), *words, "--budget=1h"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as search:
        # A winner leaves four entries, so more mean that the first kernel has been reported.
        eventually(lambda: kinds(daemon).count(TUNING) > 4, seconds=300)
        search.send_signal(signal.SIGINT)
        assert 0 < len(json.loads(search.communicate()[0])) < 10
    assert search.returncode == -signal.SIGINT
    assert run("uop", *words, "--budget=0.5s").returncode == 0  # The first one has ended.


def test_an_idle_daemon_searches_by_itself(start):
    daemon = start.daemon("--local_workers=1", "--tune=idle")
    daemon.stub.compile(matmul(100))
    eventually(lambda: TUNING in kinds(daemon), seconds=300)
    check_sums_in(Session(daemon.stub), 1)
    assert daemon.stop() == 0


def test_no_trial_runs_between_the_steps_of_a_job(start):
    daemon = start.daemon("--local_workers=1")
    session = Session(daemon.stub)
    n = 100
    fields = {"key": daemon.stub.compile(matmul(n)).key}
    fields["buffers"] = session.allocate(*[4 * n * n] * 3)
    session.call("Execute", **fields)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        search = pool.submit(list, daemon.stub.call("Tune", budget_seconds=0.5))
        while not concurrent.futures.wait([search], timeout=0.1).done:
            session.call("Execute", **fields)
    assert search.result() == []


def squares():
    g = GraphBuilder()
    out, x = (g.parameter(FLOAT32, (1 << 16,)) for _ in range(2))
    return g.build(g.assign(out, g.elementwise(Node.MUL, x, x)))


def test_a_search_borrows_no_gpu_that_a_worker_has(start):
    daemon = start.daemon("--local_workers=1")
    start.worker(daemon, "--device=opencl", f"--binary_cache={daemon.folder / 'binaries'}")
    eventually(lambda: daemon.stat("workers") == 2)
    daemon.stub.compile(squares(), target="opencl")
    list(daemon.stub.call("Tune", budget_seconds=0.01))
    assert "local-tuning" not in daemon.log()


def test_a_search_borrows_the_gpu_of_a_job_that_has_no_worker(start, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    daemon = start.daemon("--local_workers=1")
    device = Device("opencl")
    assert device.model not in ("", device.target)
    Client(Settings(addresses=(daemon.address,))).precompile(squares(), device)

    search = daemon.stub.call("Tune", budget_seconds=3600, timeout=600)
    eventually(lambda: daemon.stat("workers") == 2)
    with fails("FAILED_PRECONDITION", "no worker with the device"):
        next(daemon.stub.call("OpenSession", device="opencl"))
    (searched,) = search
    assert (searched.device_model, searched.rejected) == (device.model, 0)
    assert searched.candidates
    assert searched.seconds_before > 0
    assert (daemon.stat("workers"), daemon.stat("workers_lost")) == (1, 0)
    assert len(daemon.children("uopd-worker")) == 1

    assert not list(daemon.stub.call("Tune", budget_seconds=3600))
    assert daemon.log().count('"local-tuning"') == 1  # With nothing left to try, none is started.


def test_a_search_borrows_no_gpu_of_another_model(start, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    daemon = start.daemon("--local_workers=1")
    daemon.stub.compile(squares(), target="opencl", device_model=MODEL)
    assert not list(daemon.stub.call("Tune", budget_seconds=3600, timeout=600))
    assert f'can tune for opencl "{MODEL}"' in daemon.log()
    assert len(daemon.children("uopd-worker")) == 1


def test_a_kernel_that_a_worker_has_no_room_for_does_not_stop_the_others(start):
    daemon = start.daemon()
    start.worker(daemon, "--memory_limit=1M")
    eventually(lambda: daemon.stat("workers"))
    for n in (400, 100):
        daemon.stub.compile(matmul(n))
    search = daemon.stub.call("Tune", budget_seconds=3600, timeout=300)
    assert "_k100" in next(search).name
    with fails("RESOURCE_EXHAUSTED", "_k400 was not searched"):
        list(search)


def test_a_candidate_that_crashes_costs_only_itself(start):
    daemon = start.daemon("--local_workers=1")
    session = Session(daemon.stub)
    (worker,) = daemon.children("uopd-worker")
    daemon.stub.compile(matmul(200))
    search = daemon.stub.call("Tune", budget_seconds=50)

    def crash_a_trial():
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            if status_field(pid, "PPid") == str(worker) and is_running(pid):
                os.kill(pid, signal.SIGILL)
        return daemon.stat("candidates_rejected")

    eventually(crash_a_trial)
    assert sum(searched.rejected for searched in search)
    assert "it crashed with signal 4" in daemon.log()
    check_sums_in(session, 1)
    assert daemon.stat("workers_lost") == 0


def test_a_trial_that_is_killed_from_outside_does_not_count_against_its_candidate(start):
    daemon = start.daemon("--local_workers=1")
    eventually(lambda: daemon.stat("workers"))
    (worker,) = daemon.children("uopd-worker")
    daemon.stub.compile(matmul(200))
    search = daemon.stub.call("Tune", budget_seconds=50)

    def kill_trials_until_it_ends():
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            if status_field(pid, "PPid") == str(worker) and is_running(pid):
                os.kill(pid, signal.SIGKILL)
        return search.done()

    eventually(kill_trials_until_it_ends)
    with fails("ABORTED", "killed by signal 9"):
        list(search)
    assert daemon.stat("candidates_rejected") == 0
    assert TUNING not in kinds(daemon)


def test_tuning_needs_a_worker_and_a_budget(start):
    stub = start.daemon().stub
    with fails("FAILED_PRECONDITION", "needs a worker"):
        list(stub.call("Tune", budget_seconds=1))
    with fails("INVALID_ARGUMENT", "budget"):
        list(stub.call("Tune", budget_seconds=float("nan")))
