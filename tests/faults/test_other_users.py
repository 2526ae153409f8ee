"""What a second user of the machine, `nobody`, can and cannot do."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import urllib.request
from pathlib import Path

import pytest

from tests.e2e.graphs import check_doubling
from tests.faults.graphs import sums
from tests.faults.processes import Daemon, eventually, run
from uopd import UnavailableError, UopdError
from uopd.client import Client
from uopd.device import Device
from uopd.settings import Settings
from uopd.user_daemon import find_program

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")

NOBODY = pwd.getpwnam("nobody")
AS_NOBODY = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
ADDRESSES = ["127.0.0.1:0", "[::1]:0", "unix:{}/s"]


@pytest.fixture(scope="module")
def programs():
    """Copies that `nobody` can run, wherever the checkout is."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        for name in ("uop", "uopd", "uopd-worker"):
            shutil.copy(find_program(name), folder)
        yield Path(folder)


@pytest.fixture
def public():
    """A folder like /tmp, with a graph in it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o1777)
        Path(folder, "graph").write_bytes(sums(1).SerializeToString())
        Path(folder, "graph").chmod(0o644)
        yield Path(folder)


@pytest.fixture(params=ADDRESSES)
def address(request, public):
    if request.param.startswith("["):
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
    return request.param.format(public)


@pytest.fixture
def nobody(programs, public):
    """Runs one of the programs as `nobody`, to its end."""

    def run_program(name, *words):
        return subprocess.run(
            [programs / name, *words],
            env={"UOPD_RETRY_SECONDS": "0"},
            cwd=public,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
            **AS_NOBODY,
        )

    return run_program


@pytest.fixture
def nobodys_daemon(programs, public):
    """Starts a daemon of `nobody` that would serve anyone."""
    daemons = []

    class Impostor(Daemon):
        def spawn(self, _, *flags):
            super().spawn(programs / "uopd", *flags, **AS_NOBODY)

    def start(address):
        folder = public / "impostor"
        daemons.append(Impostor("--insecure", "--other_users=all", folder=folder, address=address))
        os.chown(folder, NOBODY.pw_uid, NOBODY.pw_gid)
        daemons[-1].start()
        return daemons[-1]

    yield start
    for daemon in daemons:
        daemon.kill()


def python_as_nobody(code):
    """What the code prints. Its modules are imported first, as `nobody` may not be able to."""
    start = f"""
        import encodings.idna, os, urllib.request, uopd.client
        os.setgroups([]), os.setgid({NOBODY.pw_gid}), os.setuid({NOBODY.pw_uid})
    """
    program = textwrap.dedent(start) + textwrap.dedent(code)
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)


def privileged_commands(address):
    for words in (["export", "archive"], ["import", "graph"], ["purge", "--all"], ["list"]):
        yield "uop", "cache", *words, f"--address={address}"
    yield "uop", "tune", f"--address={address}"
    yield "uopd-worker", f"--daemon={address}"


def test_with_no_flags_only_the_daemons_user_has_a_role(start, nobody, address):
    daemon = start.daemon(address=address)
    if address.startswith("unix:"):
        assert "Permission denied" in nobody("uop", "ping", f"--address={address}").stderr
        os.chmod(address.removeprefix("unix:"), 0o666)
    compile_command = ("uop", "compile", "graph", f"--address={daemon.address}")
    for command in (compile_command, *privileged_commands(daemon.address)):
        refused = nobody(*command)
        assert refused.returncode == 1
        assert "only the user who runs it" in refused.stderr

    check_doubling(Client(Settings(addresses=(daemon.address,))), 4)
    assert run("uop", "cache", "purge", "--all", f"--address={daemon.address}").returncode == 0
    start.worker(daemon)
    eventually(lambda: daemon.stat("workers") == 1)
    assert daemon.stat("programs_compiled") == 1


def test_the_system_service_makes_other_users_clients(start, nobody, address, pytestconfig):
    unit = (pytestconfig.rootpath / "deploy/systemd/uopd.service").read_text()
    (command,) = (line for line in unit.splitlines() if line.startswith("ExecStart="))
    flags = [word for word in command.split()[1:] if "%" not in word and "$" not in word]
    daemon = start.daemon(*flags, address=address)
    assert nobody("uop", "compile", "graph", f"--address={daemon.address}").returncode == 0
    for command in privileged_commands(daemon.address):
        refused = nobody(*command)
        assert refused.returncode == 1
        assert " role" in refused.stderr
    settings = f"uopd.settings.Settings(addresses=({daemon.address!r},))"
    stats = f"print(uopd.client.Client({settings}).stats()['programs_compiled'])"
    assert python_as_nobody(stats) == "1\n"


def test_another_user_who_takes_over_an_address_gets_nothing(
    start, nobodys_daemon, public, address
):
    own = start.daemon(address=address)
    client = Client(Settings(addresses=(own.address,)))
    check_doubling(client, 4)
    worker = start.worker(own)
    eventually(lambda: own.stat("workers"))
    assert own.stop() == 0
    (public / "s.claim").unlink(missing_ok=True)
    impostor = nobodys_daemon(own.address)

    for each in (client, Client(Settings(addresses=(own.address,)))):
        with pytest.raises(UnavailableError, match="belongs to the user nobody"):
            each.compile(sums(1))
    command = ("uop", "compile", public / "graph", f"--address={own.address}")
    assert "belongs to the user nobody" in run(*command).stderr
    assert "belongs to the user nobody" in run("uopd-worker", f"--daemon={own.address}").stderr
    with pytest.raises(subprocess.TimeoutExpired):  # Longer than a worker's longest pause.
        worker.process.wait(timeout=2.5)
    assert (impostor.stat("programs_compiled"), impostor.stat("workers")) == (0, 0)


@pytest.mark.parametrize("user", ["nobody", str(NOBODY.pw_uid), "any"])
def test_a_user_can_be_trusted(start, nobodys_daemon, monkeypatch, user):
    daemon = nobodys_daemon("127.0.0.1:0")
    check_doubling(Client(Settings(addresses=(daemon.address,), trusted_users=(user,))), 4)
    monkeypatch.setenv("UOPD_TRUST_USER", f"somebody, {user}")
    assert run("uop", "ping", f"--address={daemon.address}").returncode == 0
    start.worker(daemon, f"--trust_user={user}")
    eventually(lambda: daemon.stat("workers"))


@pytest.mark.parametrize("host", ["localhost", "dns:///localhost", "0.0.0.0", "[::ffff:127.0.0.1]"])
def test_every_spelling_of_loopback_is_judged(nobodys_daemon, host):
    address = f"{host}:{nobodys_daemon('127.0.0.1:0').address.rpartition(':')[2]}"
    with pytest.raises(UnavailableError, match="belongs to the user nobody"):
        Client(Settings(addresses=(address,))).stats()
    assert "belongs to the user nobody" in run("uop", "ping", f"--address={address}").stderr


def test_the_default_address_serves_only_its_own_user(start, nobody):
    try:
        socket.create_server(("127.0.0.1", 7411)).close()
    except OSError:
        pytest.skip("the default port is taken")
    start.daemon("--other_users=client", address="127.0.0.1:7411")
    assert "belongs to the user root" in nobody("uop", "ping").stderr
    assert "belongs to the user root" in nobody("uopd-worker").stderr
    assert nobody("uop", "ping", "--address=127.0.0.1:7411").returncode == 0


def test_another_users_socket_in_the_per_user_folder_is_not_used(
    nobodys_daemon, public, monkeypatch
):
    nobodys_daemon(f"unix:{public}/s")
    (public / "uopd").mkdir(mode=0o700)
    (public / "uopd/daemon.sock").symlink_to(public / "s")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(public))
    with pytest.raises(UnavailableError, match="belongs to the user nobody"):
        Client(Settings()).stats()


@pytest.mark.parametrize("is_public", [False, True])
def test_other_users_get_the_metrics_but_not_the_status_page(start, is_public):
    daemon = start.daemon("--metrics_listen=127.0.0.1:0", f"--public_status_page={is_public}")
    address = daemon.announced("metrics")
    codes = python_as_nobody(f"""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
        for path in ("/metrics", "/"):
            try:
                print(opener.open("http://{address}" + path).status)
            except urllib.error.HTTPError as error:
                print(error.code)
    """)
    assert codes.split() == ["200", "200" if is_public else "403"]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{address}/"
    ) as page:
        assert b"Recent misses" in page.read()


@pytest.mark.parametrize(
    ("harm", "culprit"),
    [
        ("chown nobody a/cache", "a/cache belongs to the user nobody"),
        ("chmod 777 a/cache", "can write to {}/a/cache "),
        ("chmod 1777 a/cache", "can write to {}/a/cache "),
        (f"chgrp {NOBODY.pw_gid} a/cache; chmod 770 a/cache", "can write to {}/a/cache "),
        ("chmod 777 a/cache/format-1", "can write to {}/a/cache/format-1 "),
        ("chown nobody a/cache/format-1/file", "file belongs to the user nobody"),
        ("chown nobody a", "a belongs to the user nobody"),
        ("chmod 777 a", "can write to {}/a "),
        ("mv a b; ln -s b a; chown -h nobody a", "a belongs to the user nobody"),
        ("mkdir -m 777 c; mv a c; ln -s c/a a", "can write to {}/c "),
    ],
)
def test_a_cache_folder_that_another_user_controls_is_refused(tmp_path, harm, culprit):
    script = f"umask 022; mkdir -p a/cache/format-1; touch a/cache/format-1/file; {harm}"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    folder = tmp_path / "a/cache"
    for command in (
        ("uopd", "--listen=127.0.0.1:0", f"--cache_dir={folder}"),
        ("uopd-worker", f"--daemon=unix:{tmp_path}", "--device=opencl", f"--binary_cache={folder}"),
    ):
        refused = run(*command)
        assert refused.returncode == 1
        assert culprit.format(tmp_path) in refused.stderr


def test_a_client_refuses_gpu_binaries_of_another_user(tmp_path, monkeypatch):
    (tmp_path / "uopd-binaries").mkdir()
    os.chown(tmp_path / "uopd-binaries", NOBODY.pw_uid, NOBODY.pw_gid)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(UopdError, match="belongs to the user nobody"):
        Device("opencl")


def test_other_users_cannot_be_told_apart_and_so_store_no_traces(start):
    daemon = start.daemon("--other_users=client")
    answer = python_as_nobody(f"""
        link = uopd.link.Link({daemon.address!r}, uopd.settings.Settings(({daemon.address!r},)))
        request = uopd.client.pb.PutTraceRequest(key=bytes(32), trace=b"code")
        try:
            link.call("PutTrace", request.SerializeToString())
        except Exception as error:
            print(error.code().name)
    """)
    assert answer == "FAILED_PRECONDITION\n"
    assert daemon.stat("traces_stored") == 0
