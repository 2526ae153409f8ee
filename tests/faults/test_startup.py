"""Starting and stopping, and the mistakes that people make when they do."""

import contextlib
import functools
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.faults.graphs import check_sums, check_sums_in, sums
from tests.faults.processes import Daemon, eventually, is_running, run
from tests.faults.rpc import Session, Stub, fails


def refusal(tmp_path, *flags):
    result = run("uopd", "--listen=127.0.0.1:0", f"--cache_dir={tmp_path / 'c'}", *flags)
    assert result.stdout == ""
    return result.returncode, result.stderr


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--lisen=x", "unknown flag --lisen"),
        ("--listen=7411", "not HOST:PORT"),
        ("--listen=0.0.0.0:0", "--insecure"),
        ("--other_users=all", "--insecure"),
        ("--other_users=admin", "none, client"),
        ("--shared_cache=redis://127.0.0.1:1", "--cluster_secret_file"),
        ("--shared_cache=redis+sentinel://127.0.0.1", "HOSTS/NAME"),
        ("--cache_size=lots", "not a size"),
        ("--cache_size=10", "1M or more"),
        ("--worker_timeout=0", "--worker_timeout must be"),
        ("--tls_cert=/nonexistent", "together"),
        ("--shared_cache=redis://:hunter2@127.0.0.1", "put it in a file"),
    ],
)
def test_a_bad_flag_is_named_and_nothing_is_created(tmp_path, flag, cause):
    code, message = refusal(tmp_path, flag)
    assert code == 2
    assert cause in message
    assert "hunter2" not in message
    assert not list(tmp_path.iterdir())


def test_a_held_port_or_cache_folder_is_refused_and_its_owner_serves_on(start, tmp_path):
    owner = start.daemon()
    for flag, cause in [
        (f"--listen={owner.address}", "already in use"),
        (f"--metrics_listen={owner.address}", "already in use"),
        (f"--cache_dir={owner.cache}", "is locked"),
    ]:
        code, message = refusal(tmp_path, flag)
        assert code == 3
        assert cause in message
    check_sums(owner.stub.compile(sums(1)), 1)


def test_an_unwritable_cache_folder_is_named(tmp_path):
    (tmp_path / "file").write_text("mine")
    code, message = refusal(tmp_path, f"--cache_dir={tmp_path}/file/cache")
    assert code == 1
    assert f"cannot write to the cache folder {tmp_path}/file/cache" in message


@pytest.mark.parametrize("mode", [0o700, 0o755])
def test_a_cache_written_under_a_lax_umask_opens_again(start, tmp_path, mode):
    (tmp_path / "daemon").mkdir(mode=0o700)
    (tmp_path / "daemon/cache").mkdir(mode=mode)
    usual = os.umask(0)
    try:
        daemon = start.daemon(folder=tmp_path / "daemon")
    finally:
        os.umask(usual)
    daemon.stub.compile(sums(1))
    daemon.stop()
    daemon.start()
    assert daemon.stub.compile(sums(1)).kernels_compiled == 0


def test_only_a_stale_unix_socket_is_replaced(start, tmp_path_factory, tmp_path):
    path = tmp_path_factory.mktemp("s") / "s"
    path.write_text("mine")
    assert "not a socket" in refusal(tmp_path, f"--listen=unix:{path}")[1]
    assert path.read_text() == "mine"
    path.unlink()
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(path))
        other.listen()
        assert refusal(tmp_path, f"--listen=unix:{path}")[0] == 3
    owner = start.daemon(address=f"unix:{path}")
    assert refusal(tmp_path, f"--listen=unix:{path}")[0] == 3
    assert owner.stub.health()


def test_an_idle_daemon_exits_but_not_while_a_session_is_open(start, tmp_path):
    where = tmp_path / "address"
    daemon = start.daemon("--local_workers=1", "--idle_timeout=1s", f"--address_file={where}")
    session = Session(daemon.stub)
    assert where.read_text() == f"{daemon.address}\n"
    with pytest.raises(subprocess.TimeoutExpired):
        daemon.process.wait(timeout=1.5)
    check_sums_in(session, 1)
    session.close()
    assert daemon.wait() == 0


def test_sigterm_finishes_calls_in_flight_and_refuses_new_ones(start):
    daemon = start.daemon("--health_listen=127.0.0.1:0")
    probe = Stub(daemon.announced("health"))
    assert probe.health()
    watch = daemon.stub.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=60)
    assert next(watch) == b"\x08\x01"  # SERVING
    daemon.freeze_compiler()
    pending = daemon.stub.begin("Compile", graph=sums(1))
    eventually(lambda: daemon.stat("compile_queue"))
    daemon.send(signal.SIGTERM)
    eventually(lambda: not probe.health())
    assert not daemon.stub.health()
    assert next(watch) == b"\x08\x02"
    with fails("UNAVAILABLE", "shutting down"):
        daemon.stub.compile(sums(2))
    daemon.thaw()
    check_sums(pending.result(), 1)
    assert daemon.wait() == 0


def test_a_drain_ends_at_its_timeout(start):
    daemon = start.daemon("--drain_timeout=100ms")
    daemon.freeze_compiler()
    pending = daemon.stub.begin("Compile", graph=sums(1))
    eventually(lambda: daemon.stat("compile_queue"))
    assert daemon.stop() == 0
    assert pending.code().name == "UNAVAILABLE"


def test_no_child_outlives_a_killed_daemon(start):
    daemon = start.daemon("--local_workers=1")
    assert daemon.stat("workers") == 1
    compilers = eventually(lambda: daemon.children("uopd-compiler"))
    (worker,) = daemon.children("uopd-worker")
    daemon.kill()
    eventually(lambda: not any(map(is_running, [worker, *compilers])))


def test_children_keep_no_descriptor_that_the_daemon_inherited(start, tmp_path, monkeypatch):
    def holds_file(pid):
        link = Path(f"/proc/{pid}/fd/{descriptor}")
        with contextlib.suppress(FileNotFoundError):
            return link.samefile(file.name)
        return False

    with open(tmp_path / "inherited", "w") as file:
        descriptor = file.fileno()
        spawn = functools.partialmethod(Daemon.spawn, pass_fds=[descriptor])
        monkeypatch.setattr(Daemon, "spawn", spawn)
        daemon = start.daemon("--local_workers=1")
    check_sums_in(Session(daemon.stub), 0)
    (worker,), compilers = daemon.children("uopd-worker"), daemon.children("uopd-compiler")
    assert compilers and holds_file(daemon.pid)
    assert not any(map(holds_file, [worker, *compilers]))
    # Nor do they hold it while they start.
    flags = Path(f"/proc/{daemon.pid}/fdinfo/{descriptor}").read_text().partition("flags:")[2]
    assert int(flags.split()[0], 8) & os.O_CLOEXEC
