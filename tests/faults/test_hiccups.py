"""Clients outlive a daemon that dies, starts late or is stopped."""

import os
import signal
import socket
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.graphs import check_doubling
from tests.faults.graphs import chain, sums
from tests.faults.processes import eventually, is_running
from uopd import SessionLostError, UnavailableError
from uopd.client import Client
from uopd.errors import CompilerKilledError
from uopd.settings import Settings

LARGE_BYTES = 1 << 20


@pytest.fixture
def short_folder():
    """Short, as a Unix socket's path must be."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield folder


def client_of(daemon, **settings):
    return Client(Settings(addresses=(daemon.address,), **settings))


def test_clients_wait_for_a_named_daemon_that_starts_late(start):
    daemon = start.daemon()
    daemon.stop()
    command = start.client(daemon, sums(1))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(check_doubling, client_of(daemon), 5)
        with pytest.raises(TimeoutError):
            call.result(timeout=2)
        daemon.start()
        call.result()
    assert command.wait() == 0, command.log()


def test_a_compile_that_the_daemons_death_cuts_off_is_repeated(start):
    daemon = start.daemon()
    daemon.freeze_all_compilers()
    command = start.client(daemon, sums(1))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(check_doubling, client_of(daemon), 5)
        eventually(lambda: daemon.stat("compile_queue") == 2)
        daemon.kill()
        daemon.start()
        call.result()
    assert command.wait() == 0, command.log()
    assert daemon.stat("programs_compiled") == 2


def test_a_compile_that_is_always_killed_is_told_from_an_absent_daemon(start):
    daemon = start.daemon()
    client = client_of(daemon, retry_seconds=0)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(client.precompile, chain(100_000))  # Too much to plan between kills.

        def kill_until_it_ends():
            for compiler in daemon.children("uopd-compiler"):
                os.kill(compiler, signal.SIGKILL)
            return call.done()

        eventually(kill_until_it_ends)
    with pytest.raises(CompilerKilledError, match="may be out of memory"):
        call.result()


@pytest.mark.parametrize("address", ["127.0.0.1:0", "unix:{}/s"])
def test_a_client_that_never_waits_works_as_soon_as_the_daemon_is_back(
    start, short_folder, address
):
    daemon = start.daemon(address=address.format(short_folder))
    client = client_of(daemon, first_retry_seconds=0, retry_seconds=0)
    check_doubling(client, 5)
    for fails_meanwhile in (True, False):
        daemon.kill()
        if fails_meanwhile:
            with pytest.raises(UnavailableError, match=daemon.address):
                client.stats()
        daemon.start()
        check_doubling(client, 5)


def test_a_per_user_daemon_that_died_is_started_again_once(short_folder, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", short_folder)
    monkeypatch.setenv("XDG_CACHE_HOME", short_folder)
    client = Client(Settings())
    for _ in range(2):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check_doubling, [client] * 4, range(1, 5)))
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(f"{short_folder}/uopd/daemon.sock")
            pid = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[
                0
            ]
        os.kill(pid, signal.SIGKILL)
        eventually(lambda pid=pid: not is_running(pid))


def test_a_stopped_daemon_is_given_up_and_a_busy_one_is_not(start, short_folder):
    """The cases share one wait. Were they not given up, they would wait for good."""
    busy = start.daemon("--local_workers=1")
    addresses = ("127.0.0.1:0", f"unix:{short_folder}/s")
    stopped = [start.daemon("--local_workers=1", address=address) for address in addresses]
    session = client_of(busy).open_session()
    large = sums(3)
    large.nodes.extend([large.nodes[-1]] * 1_000_000)  # More than a socket's buffer holds.
    patient = {"first_retry_seconds": 3600, "retry_seconds": 3600}
    with ThreadPoolExecutor(20) as pool:
        for daemon in (busy, *stopped):
            daemon.freeze_all_compilers()
        slow_call = pool.submit(check_doubling, client_of(busy, retry_seconds=0), 5)
        slow_session = client_of(busy).open_session()
        slow_session_call = pool.submit(client_of(busy).compile_for, slow_session, sums(1))
        slow_commands = [start.client(busy, sums(1), on_worker=each) for each in (False, True)]
        calls, commands, session_calls, session_commands = [], [], [], []
        try:
            for daemon in stopped:
                calls.append(pool.submit(client_of(daemon, **patient).compile, sums(1)))
                commands.append(start.client(daemon, sums(2)))
                session_commands.append(start.client(daemon, sums(4), on_worker=True))
                connected = [client_of(daemon, **patient) for _ in range(2)]
                assert all(client.stats() for client in connected)
                eventually(lambda daemon=daemon: daemon.stat("compile_queue") == 3)
                sessions = [client.open_session() for client in connected]
                places = [each.allocate(LARGE_BYTES) for each in sessions]
                for each, place in zip(sessions, places, strict=True):
                    each.upload(place, memoryview(b"once"))
                daemon.send(signal.SIGSTOP)
                os.waitid(os.P_PID, daemon.pid, os.WSTOPPED | os.WNOWAIT)
                for each, place, size in zip(sessions, places, (4, LARGE_BYTES), strict=True):
                    session_calls.append(pool.submit(each.upload, place, memoryview(bytes(size))))
                calls.append(pool.submit(connected[0].stats))
                calls.append(pool.submit(connected[1].compile, large))
                calls.append(pool.submit(client_of(daemon, **patient).stats))
                commands.append(start.client(daemon, sums(2)))
            for call in calls:
                with pytest.raises(UnavailableError, match="silent"):
                    call.result(timeout=60)
            for call in session_calls:
                with pytest.raises(SessionLostError):
                    call.result(timeout=60)
            for command in session_commands:
                assert command.wait() == 1
                assert "stopped answering" in command.log()
            for command in commands:
                assert command.wait() == 1
                assert "silent" in command.log()
        finally:
            for daemon in stopped:
                daemon.send(signal.SIGCONT)
                daemon.thaw()
            busy.thaw()
        slow_call.result()
        slow_session_call.result()
    assert [command.wait() for command in slow_commands] == [0, 0]
    session.upload(session.allocate(4), memoryview(b"idle"))
    assert connected[0].stats()
