"""Jobs on machines that share a home and have no login session."""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.e2e.graphs import check_doubling
from tests.faults.graphs import sums
from tests.faults.rpc import Stub
from uopd import user_cache
from uopd.client import Client
from uopd.settings import Settings
from uopd.user_daemon import find_program

ROOT = Path(__file__).parents[2]


def stop_daemon(path):
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) != 0:
            return
        pid = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    with os.fdopen(os.pidfd_open(pid)) as process:
        os.kill(pid, signal.SIGKILL)  # As Slurm ends a job.
        assert select.select([process], [], [], 60)[0]  # Readable once its last thread is gone.


class Machines:
    """Each machine is a host name and a runtime folder. They share a home."""

    def __init__(self, root, monkeypatch):
        self.root, self.monkeypatch = root, monkeypatch
        self.home = root / "home/.cache/uopd-user"
        monkeypatch.setenv("XDG_CACHE_HOME", str(self.home.parent))
        (root / "tmp").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(root / "tmp"))

    def enter(self, host, job=""):
        """Makes this process one of that machine's. Jobs don't see each other's sockets."""
        (self.root / f"{host}{job}").mkdir(exist_ok=True)
        self.monkeypatch.setenv("XDG_RUNTIME_DIR", str(self.root / f"{host}{job}"))
        self.monkeypatch.setattr(socket, "gethostname", lambda: host)

    def compiles(self, host, length=3, job=""):
        """Runs a program there, and returns how many the machine's daemon has compiled."""
        self.enter(host, job)
        client = Client(Settings())
        check_doubling(client, length)
        return client.stats()["programs_compiled"]

    def socket(self, host):
        return self.root / host / "uopd/daemon.sock"

    def folders(self, parent):
        return sorted(path.name for path in parent.iterdir() if path.is_dir())


@pytest.fixture
def machines(monkeypatch, tmp_path_factory):
    tmp_path_factory.getbasetemp()  # Before the temporary folder moves.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as root:
        yield Machines(Path(root), monkeypatch)
        for path in Path(root).glob("*/**/daemon.sock"):
            stop_daemon(path)


def test_later_jobs_on_other_machines_reuse_one_cache(machines):
    for host, compiles in [("node1", 1), ("node2", 0), ("node3", 0)]:
        assert machines.compiles(host) == compiles
        stop_daemon(machines.socket(host))
    assert machines.folders(machines.home) == ["any-host-1"]


def test_machines_that_run_at_once_get_a_cache_each_and_return_to_it(machines):
    assert machines.compiles("node1", length=3) == machines.compiles("node2", length=4) == 1
    assert machines.folders(machines.home) == ["any-host-1", "any-host-2"]
    for host in ("node1", "node2"):
        stop_daemon(machines.socket(host))
    assert machines.compiles("node2", length=4) == 0


def test_a_large_job_puts_only_four_caches_in_the_home(machines):
    with contextlib.ExitStack() as stack:
        folders = []
        for n in range(20):
            machines.enter(f"node{n}")
            folders.append(stack.enter_context(user_cache.claim()).folder)
    assert len(set(folders)) == 20
    assert [folder.is_relative_to(machines.home) for folder in folders] == [True] * 4 + [False] * 16


def test_a_home_that_cannot_be_written_is_left_for_a_temporary_folder(machines):
    (machines.root / "home").write_text("not a folder")
    assert machines.compiles("node1") == 1
    cache = machines.root / f"tmp/uopd-cache-{os.geteuid()}/node1-1"
    assert (cache / "format-1").is_dir()
    assert f"cache in {cache}\n" in (machines.root / "node1/uopd/daemon.log").read_text()


@pytest.mark.parametrize(
    ("file_system", "options", "expected"),
    [
        ("nfs4", "rw,vers=4.2,local_lock=none", True),
        ("nfs", "rw,vers=3,nolock,local_lock=all", False),
        ("nfs", "rw,vers=3,local_lock=posix", False),
        ("lustre", "rw,flock,lazystatfs", True),
        ("lustre", "rw,localflock", False),
        ("beegfs", "rw", False),
        ("fuse.sshfs", "rw", False),
    ],
)
def test_machines_share_caches_only_where_locks_reach_them_all(file_system, options, expected):
    assert user_cache.locks_reach_all_machines(file_system, options.split(",")) == expected


def test_a_cache_of_version_0_1_0_stays_its_machines_and_opens_whole(machines, start, tmp_path):
    stored = Path(__file__).with_name("format1") / "tuned/cache"
    for copy in (machines.home / "node1", tmp_path / "old/cache"):
        shutil.copytree(stored, copy)
    entries = start.daemon(folder=tmp_path / "old").stub.call("Verify").checked
    assert entries > 0

    assert machines.compiles("node2") == 1
    machines.enter("node1")
    Client(Settings()).stats()
    verdict = Stub(f"unix:{machines.socket('node1')}").call("Verify")
    assert (verdict.checked, list(verdict.damaged_keys)) == (entries, [])
    # A second job on that machine finds the folder in use.
    assert machines.compiles("node1", job="b") == 1
    assert machines.folders(machines.home) == ["any-host-1", "any-host-2", "node1"]


WITHOUT_A_SESSION = """
import os, shutil, signal, socket, struct, subprocess, sys
from tests.e2e.graphs import check_doubling
from uopd.client import Client
from uopd.settings import Settings

uop, session = sys.argv[1], os.environ["XDG_RUNTIME_DIR"]
client = Client(Settings())
check_doubling(client, 3)
with socket.socket(socket.AF_UNIX) as probe:  # The user logs out.
    probe.connect(f"{session}/uopd/daemon.sock")
    pid = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
shutil.rmtree(session)
os.kill(pid, signal.SIGKILL)
check_doubling(client, 4)

others = session + "-of-another-user"
os.mkdir(others)
os.chown(others, 65534, 65534)
for os.environ["XDG_RUNTIME_DIR"] in (session, others, "/dev/null"):
    assert Client(Settings()).stats()["programs_compiled"] == 1
    subprocess.run([uop, "ping"], check=True)
"""


def test_an_unusable_runtime_folder_is_replaced_by_one_in_tmp(machines):
    if os.geteuid() != 0 or subprocess.call(["unshare", "--mount", "--net", "true"]):
        pytest.skip("needs root, to hide the machine's own daemons from the test")
    machines.enter("session")
    private = machines.root / "private"
    private.mkdir(mode=0o700)
    hide = 'mkdir -p -m 700 /tmp/uopd-0 && mount --bind "$0" /tmp/uopd-0 && exec "$@"'
    job = [sys.executable, "-c", WITHOUT_A_SESSION, find_program("uop")]
    command = ["unshare", "--mount", "--net", "sh", "-c", hide, private, *job]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("UOPD_")}
    subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=120)
    assert (private / "daemon.sock").is_socket()
    assert machines.folders(machines.home) == ["any-host-1"]


def test_the_recipe_shares_compiles_among_ranks_and_with_later_jobs(tmp_path):
    (tmp_path / "graph").write_bytes(sums(1).SerializeToString())
    environment = os.environ | {
        "PATH": f"{find_program('uopd').parent}:{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path / "my home"),
        "SLURM_JOB_NAME": "sweep/a b",
        "UOPD_HOST": "127.0.0.1",
    }

    def job(script):
        command = [ROOT / "deploy/slurm/with_daemon.sh", "sh", "-c", script]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, timeout=120, check=False
        )

    ranks = "for rank in 1 2 3; do uop compile graph >/dev/null & done; wait; uop stats --json"
    for compiles in (1, 0):
        stats = json.loads(job(ranks).stdout)
        assert (stats["programs_compiled"], stats["program_hits"]) == (compiles, 3 - compiles)
    assert job("exit 7").returncode == 7
    (folder,) = (tmp_path / "my home/uopd-jobs").iterdir()
    assert sorted(path.name for path in folder.iterdir()) == ["cache", "daemon.log"]
