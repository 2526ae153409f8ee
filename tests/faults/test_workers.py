"""Sessions and buffers, and workers that die, hang or fall silent."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.faults.graphs import INPUT, check_sums_in, endless, sums
from tests.faults.processes import eventually, run, status_field
from tests.faults.rpc import Session, Stub, fails
from uopd import SessionLostError
from uopd.client import Client
from uopd.settings import Settings


def workers(daemon):
    return list(daemon.stub.call("ListWorkers").workers)


def test_buffers_of_any_size_move_in_chunks_and_start_as_zeros(start):
    session = Session(start.daemon("--local_workers=1").stub)
    chunk = session.about.max_chunk_bytes
    data = os.urandom(2 * chunk + 5)
    for _ in range(2):
        buffer, empty = session.allocate(len(data), 0)
        for offset in range(0, len(data), chunk):
            piece, where = data[offset : offset + chunk], {"buffer": buffer, "offset": offset}
            assert session.call("Download", size=len(piece), **where).data == bytes(len(piece))
            session.call("Upload", data=piece, **where)
            assert session.call("Download", size=len(piece), **where).data == piece
        session.call("Free", buffers=[buffer, empty])


def test_bad_calls_are_refused_and_harm_nothing(start):
    daemon = start.daemon("--max_session_buffers=5", "--max_tensor_bytes=1M")
    with fails("FAILED_PRECONDITION", "no worker with the device 'cpu'"):
        Session(daemon.stub)
    start.worker(daemon, "--memory_limit=1M")
    eventually(lambda: workers(daemon))
    session = Session(daemon.stub)
    key = daemon.stub.compile(sums(1)).key
    foreign = daemon.stub.compile(sums(1), target="aarch64").key
    x, y, short = session.allocate(INPUT.nbytes, INPUT.nbytes, 8)
    for code, cause, method, fields in [
        ("INVALID_ARGUMENT", "do not fit", "Upload", {"buffer": short, "data": bytes(9)}),
        (
            "INVALID_ARGUMENT",
            "do not fit",
            "Download",
            {"buffer": x, "offset": 2**64 - 1, "size": 2},
        ),
        ("INVALID_ARGUMENT", "chunk", "Download", {"buffer": x, "size": 2**40}),
        ("INVALID_ARGUMENT", "no buffer 99", "Free", {"buffers": [x, 99]}),
        ("INVALID_ARGUMENT", "8", "Execute", {"key": key, "buffers": [x, short]}),
        ("INVALID_ARGUMENT", "", "Execute", {"key": key, "buffers": [x, 0]}),
        ("INVALID_ARGUMENT", "overlap", "Execute", {"key": key, "buffers": [x, x]}),
        ("INVALID_ARGUMENT", "offsets", "Execute", {"key": key, "buffers": [x, y], "offsets": [0]}),
        ("NOT_FOUND", "no program", "Execute", {"key": bytes(32), "buffers": [x, y]}),
        ("FAILED_PRECONDITION", "aarch64", "Execute", {"key": foreign, "buffers": [x, y]}),
        ("RESOURCE_EXHAUSTED", "--max_session_buffers", "Allocate", {"sizes": [1, 1, 1]}),
        ("RESOURCE_EXHAUSTED", "--max_tensor_bytes", "Allocate", {"sizes": [1, 2**64 - 1]}),
        ("RESOURCE_EXHAUSTED", "--memory_limit", "Allocate", {"sizes": [2**19, 2**19]}),
    ]:
        with fails(code, cause):
            session.call(method, **fields)
    assert (workers(daemon)[0].buffers, daemon.stat("executions")) == (3, 0)
    check_sums_in(session, 1)
    assert daemon.stat("executions") == 1


def test_a_session_reaches_only_its_own_buffers_and_they_go_with_its_client(start):
    daemon = start.daemon("--local_workers=1")
    owner, other = Session(Stub(daemon.address)), Session(daemon.stub)
    (secret,) = owner.allocate(INPUT.nbytes)
    (mine,) = other.allocate(INPUT.nbytes)
    key = daemon.stub.compile(sums(1)).key
    for method, fields in [
        ("Download", {"buffer": secret, "size": 4}),
        ("Upload", {"buffer": secret, "data": b"x"}),
        ("Free", {"buffers": [secret]}),
        ("Execute", {"key": key, "buffers": [secret, mine]}),
    ]:
        with fails("INVALID_ARGUMENT", "this session has no buffer"):
            other.call(method, **fields)
    owner.stub.channel.close()
    eventually(lambda: workers(daemon)[0].buffers == 1 and daemon.stat("sessions") == 1)
    with fails("ABORTED", "no such session"):
        daemon.stub.call("Download", session=owner.about.id, buffer=secret, size=4)


def test_sessions_spread_over_workers_and_a_death_fails_only_its_own(start):
    daemon = start.daemon("--local_workers=2")
    doomed, survivor = Session(daemon.stub), Session(daemon.stub)
    assert doomed.about.worker != survivor.about.worker
    fields = {"key": daemon.stub.compile(endless()).key, "buffers": doomed.allocate(4)}
    running = daemon.stub.begin("Execute", session=doomed.about.id, **fields)
    (busy,) = eventually(lambda: [worker for worker in workers(daemon) if worker.calls_in_flight])
    assert busy.pid in daemon.children("uopd-worker")
    os.kill(busy.pid, signal.SIGKILL)
    with fails("ABORTED", f"worker {busy.id} is gone"):
        running.result()
    with fails("ABORTED"):
        next(doomed.stream)
    check_sums_in(survivor, 1)
    eventually(lambda: len(workers(daemon)) == 2)
    check_sums_in(Session(daemon.stub), 2)
    assert daemon.stat("executions") == 2  # The lost call was not run again.


def test_a_hung_program_is_stopped_at_the_limit_and_its_session_lives_on(start):
    daemon = start.daemon("--execute_timeout=1s")
    start.worker(daemon, "--threads=3")
    eventually(lambda: workers(daemon))
    session = Session(daemon.stub)
    fields = {"key": daemon.stub.compile(endless()).key, "buffers": session.allocate(4)}
    for _ in range(2):
        with fails("DEADLINE_EXCEEDED", "--execute_timeout"):
            session.call("Execute", **fields)
    check_sums_in(session, 1)


def test_a_callers_deadline_stops_its_program_and_no_other_session_suffers(start):
    daemon = start.daemon("--local_workers=1")
    session, bystander = Session(daemon.stub), Session(daemon.stub)
    (kept,) = bystander.allocate(4)
    bystander.call("Upload", buffer=kept, data=b"kept")
    key = daemon.stub.compile(endless()).key
    with fails("DEADLINE_EXCEEDED"):
        session.call("Execute", timeout=1, key=key, buffers=session.allocate(4))
    check_sums_in(bystander, 1)
    assert bystander.download(kept, 4) == b"kept"
    assert daemon.stat("workers_lost") == 0


def test_a_hung_program_on_a_gpu_restarts_its_worker(start):
    daemon = start.daemon("--execute_timeout=1s")
    start.worker(daemon, "--device=opencl", f"--binary_cache={daemon.folder / 'binaries'}")
    eventually(lambda: workers(daemon))
    session = Session(daemon.stub, "opencl")
    key = daemon.stub.compile(endless(2**37), target=session.about.target).key
    with fails("DEADLINE_EXCEEDED", "its worker restarts"):
        session.call("Execute", key=key, buffers=session.allocate(4), timeout=300)
    eventually(lambda: [worker.id for worker in workers(daemon)] == [2])


def test_a_silent_worker_is_dropped_and_reattaches(start):
    daemon = start.daemon("--worker_timeout=1s")
    worker = start.worker(daemon)
    eventually(lambda: workers(daemon))
    session = Session(daemon.stub)
    worker.send(signal.SIGSTOP)
    with fails("ABORTED", "silent for 1s"):
        session.allocate(4)
    worker.send(signal.SIGCONT)
    assert eventually(lambda: workers(daemon))[0].buffers == 0


def test_a_worker_outlives_its_daemon_and_leaves_on_sigterm(start):
    daemon = start.daemon()
    worker = start.worker(daemon, "--name=far")
    eventually(lambda: workers(daemon))
    daemon.kill()
    daemon.start()
    assert eventually(lambda: workers(daemon))[0].name == "far"
    check_sums_in(Session(daemon.stub), 1)
    assert worker.stop() == 0
    eventually(lambda: not workers(daemon))


def test_a_worker_names_a_device_that_it_lacks(start):
    result = run("uopd-worker", f"--daemon={start.daemon().address}", "--device=abacus")
    assert result.returncode == 2
    assert "abacus" in result.stderr


def test_a_worker_refuses_a_name_that_is_not_utf8(start):
    name = "café".encode("latin-1").decode(errors="surrogateescape")
    result = run("uopd-worker", f"--daemon={start.daemon().address}", f"--name={name}")
    assert result.returncode == 2
    assert "--name must be UTF-8" in result.stderr


def test_open_sessions_hold_no_threads_and_each_ends_with_its_stream(start):
    daemon = start.daemon("--local_workers=1")
    sessions = [Session(daemon.stub) for _ in range(200)]
    assert daemon.stat("sessions") == 200
    eventually(lambda: int(status_field(daemon.pid, "Threads")) < 100)
    for session in sessions[1:]:
        session.close()
    eventually(lambda: workers(daemon)[0].sessions == daemon.stat("sessions") == 1)
    check_sums_in(sessions[0], 1)
    assert daemon.stop() == 0
    with fails("ABORTED", "shutting down"):
        next(sessions[0].stream)


def test_sessions_past_the_limit_are_refused_until_one_closes(start):
    daemon = start.daemon("--local_workers=1", "--max_sessions=2")
    sessions = [Session(daemon.stub) for _ in range(2)]
    with fails("RESOURCE_EXHAUSTED", "--max_sessions"):
        Session(daemon.stub)
    sessions[0].close()
    eventually(lambda: daemon.stat("sessions") == 1)
    check_sums_in(Session(daemon.stub), 1)


def test_a_daemon_stops_cleanly_while_sessions_are_being_opened(start):
    daemon = start.daemon("--local_workers=1")
    streams = [daemon.stub.call("OpenSession") for _ in range(400)]
    daemon.send(signal.SIGTERM)
    streams += [daemon.stub.call("OpenSession") for _ in range(400)]
    assert daemon.wait() == 0, daemon.log()
    for stream in streams:
        stream.cancel()


def test_a_closed_or_dropped_session_gives_its_connection_back(start):
    daemon = start.daemon("--local_workers=1")
    client = Client(Settings(addresses=(daemon.address,)))

    def sockets():
        count = 0
        for path in Path(f"/proc/{daemon.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                count += os.readlink(path).startswith("socket:")
        return count

    eventually(lambda: workers(daemon))
    before = sockets()
    closed, dropped = client.open_session(), client.open_session()
    assert sockets() > before
    closed.close()
    del dropped
    eventually(lambda: sockets() <= before and not daemon.stat("sessions"))
    with pytest.raises(SessionLostError, match="closed"):
        closed.upload(closed.allocate(4), memoryview(b"late"))
