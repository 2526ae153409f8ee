"""The cache folder through kills, damage, a full disk and more data than it may hold."""

import contextlib
import random
import resource
import subprocess
import threading
import time
from pathlib import Path

import pytest

from tests.faults.graphs import check_sums, check_table, sums, table
from tests.faults.processes import eventually, run
from tests.faults.rpc import fails
from uopd.v1.cache_admin_pb2 import CacheEntry
from uopd.v1.daemon_pb2 import CompileResponse

SIZE = 40_000


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def bytes_in(folder):
    size = 0
    for path in files_in(folder):
        with contextlib.suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def entries(daemon):
    return [entry for batch in daemon.stub.call("ListEntries") for entry in batch.entries]


def check(daemon, seed, size=SIZE):
    response = daemon.stub.compile(table(seed, size))
    check_table(response, seed, size)
    return response


def test_sigkill_at_random_moments_never_gives_a_wrong_result_or_stops_a_start(start, long):
    chance = random.Random(1)
    daemon = start.daemon("--cache_size=1M")  # Small, so that kills also land in compactions.
    disk_hits = 0
    for _ in range(200 if long else 6):
        killer = threading.Timer(chance.uniform(0, 0.5), daemon.process.kill)
        killer.start()
        with fails("UNAVAILABLE"):
            while True:
                disk_hits += check(daemon, chance.randrange(40)).origin == CompileResponse.DISK
        killer.join()
        daemon.kill()
        daemon.launch()
        time.sleep(chance.uniform(0, 0.1))  # Perhaps in the midst of recovery.
        daemon.kill()
        daemon.start()
    assert not daemon.stub.call("Verify").damaged_keys
    assert not list(daemon.cache.glob("damaged-*"))
    print(f"{disk_hits} results came from a killed daemon's disk")


def test_flipped_bytes_never_give_a_wrong_result_or_stop_a_start(start, long):
    chance = random.Random(2)
    daemon = start.daemon("--cache_size=1M")
    noticed = {"cache_damaged_entries": 0, "cache_databases_set_aside": 0}
    for _ in range(200 if long else 8):
        for seed in range(6):
            check(daemon, seed)
        check(daemon, chance.randrange(6, 1000))
        for name in noticed:
            noticed[name] += daemon.stat(name)
        chance.choice([daemon.stop, daemon.kill])()
        files = [path for path in files_in(daemon.cache / "format-1") if path.stat().st_size]
        for path in chance.sample(files, 2):
            data = bytearray(path.read_bytes())
            data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
            path.write_bytes(data)
        daemon.start()
    assert any(noticed.values())
    print(noticed)


def test_a_database_that_will_not_open_is_set_aside_whole(start):
    daemon = start.daemon()
    check(daemon, 1)
    daemon.stop()
    (daemon.cache / "format-1" / "CURRENT").write_text("nonsense")
    blobs = {path.name: path.read_bytes() for path in daemon.cache.glob("*/*.blob")}
    daemon.start()
    assert check(daemon, 1).origin == CompileResponse.COMPILED
    assert daemon.stat("cache_databases_set_aside") == 1
    assert blobs
    assert {path.name: path.read_bytes() for path in daemon.cache.glob("damaged-*/*.blob")} == blobs


def test_a_newer_format_is_refused_untouched(tmp_path):
    (tmp_path / "format-2").mkdir()
    result = run("uopd", "--listen=127.0.0.1:0", f"--cache_dir={tmp_path}")
    assert result.returncode == 1
    assert "has format 2" in result.stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["format-2"]


def test_a_disk_that_takes_no_writes_costs_only_new_entries(start):
    daemon = start.daemon("--memory_cache_size=0")
    check(daemon, 0)
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (SIZE + 10_000, unlimited))
    for seed in range(1, 4):
        check(daemon, seed)
    assert daemon.stat("cache_write_errors") == 3
    assert check(daemon, 0).origin == CompileResponse.DISK
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    eventually(lambda: "takes writes again" in daemon.log())
    check(daemon, 4)
    daemon.kill()
    daemon.start()
    assert {check(daemon, seed).origin for seed in (0, 4)} == {CompileResponse.DISK}


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 4 MiB, in a mount namespace that ends with the test."""
    script = 'mount -t tmpfs -o size=4m tmpfs "$0" && echo mounted && exec cat'
    (tmp_path / "disk").mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path / "disk"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system allows no mount namespace")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


def fill(disk):
    with contextlib.suppress(OSError), open(disk / "filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def test_a_daemon_starts_and_serves_on_a_full_disk_and_recovers(small_disk, start):
    fill(small_disk)
    daemon = start.daemon(f"--cache_dir={small_disk}/cache", "--memory_cache_size=0")
    check(daemon, 0)
    assert daemon.stat("cache_write_errors")
    (small_disk / "filler").unlink()
    eventually(lambda: check(daemon, 0).origin == CompileResponse.DISK)

    fill(small_disk)
    for seed, end in enumerate([daemon.kill, daemon.stop], start=1):
        check(daemon, seed)
        end()
        daemon.start()
        assert check(daemon, 0).origin == CompileResponse.DISK
    (small_disk / "filler").unlink()
    eventually(lambda: check(daemon, 1).origin == CompileResponse.DISK)
    assert not list(small_disk.glob("cache/damaged-*"))


def purge(daemon, *words):
    done = run("uop", "cache", "purge", *words, f"--address={daemon.address}")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("restart", [False, True])
def test_purging_everything_on_a_full_disk_makes_room(small_disk, start, restart):
    daemon = start.daemon(f"--cache_dir={small_disk}/cache", "--memory_cache_size=0")
    for seed in range(3):
        check(daemon, seed, 400_000)
    fill(small_disk)
    if restart:
        daemon.kill()
        daemon.start()
    check(daemon, 3)
    assert daemon.stat("cache_write_errors")
    assert len(entries(daemon)) >= 4
    purge(daemon, "--all")
    assert entries(daemon) == []
    assert bytes_in(small_disk / "cache") < 200_000
    origins = [check(daemon, 0, 400_000).origin for _ in range(2)]
    assert origins == [CompileResponse.COMPILED, CompileResponse.DISK]
    assert not list(small_disk.glob("cache/damaged-*"))


def test_a_cache_that_never_had_room_can_be_purged(small_disk, start):
    fill(small_disk)
    daemon = start.daemon(f"--cache_dir={small_disk}/cache")
    assert purge(daemon, check(daemon, 0).key.hex()) == "1 removed\n"
    assert check(daemon, 0).origin == CompileResponse.COMPILED
    assert purge(daemon, "--all") == "2 removed\n"
    assert check(daemon, 0).kernels_compiled == 1


def test_an_entry_that_is_purged_on_a_full_disk_stays_gone(small_disk, start):
    daemon = start.daemon(f"--cache_dir={small_disk}/cache", "--memory_cache_size=0")
    keys = [check(daemon, seed).key for seed in range(3)]

    def stored():
        return [key in {entry.key for entry in entries(daemon)} for key in keys]

    fill(small_disk)
    check(daemon, 3)
    purge(daemon, keys[0].hex())
    assert stored() == [False, True, True]
    daemon.kill()
    daemon.start()
    purge(daemon, keys[1].hex())
    assert stored() == [False, False, True]

    (small_disk / "filler").unlink()
    eventually(lambda: "takes writes again" in daemon.log())
    assert stored() == [False, False, True]
    check(daemon, 0)
    daemon.stop()
    daemon.start()
    assert stored() == [True, False, True]


def test_ten_times_the_bound_leaves_the_folder_within_it(start, long):
    bound, size = (64 << 20, 400_000) if long else (2 << 20, 100_000)
    daemon = start.daemon(f"--cache_size={bound}")
    kept = daemon.stub.compile(sums(1))
    peak = 0
    for seed in range(10 * bound // size):
        daemon.stub.compile(table(seed, size), omit_program=True)
        assert daemon.stub.compile(sums(1)).origin != CompileResponse.COMPILED
        peak = max(peak, bytes_in(daemon.cache))
    assert peak <= 1.3 * bound
    assert daemon.stat("cache_evictions")
    print(f"the folder peaked at {peak / bound:.2f} of its bound")

    # The program that stayed in use works, though its kernel's own entry has long gone.
    (kernel,) = daemon.stub.call("ShowEntry", key_prefix=kept.key.hex()).kernels
    assert kernel.key not in [entry.key for entry in entries(daemon)]
    daemon.stop()
    daemon.start()
    check_sums(daemon.stub.compile(sums(1)), 1)
    assert daemon.stat("kernels_compiled") == 0


def test_an_export_imported_into_an_empty_daemon_gives_no_compiles(start):
    source, copy = start.daemon(), start.daemon()
    source.stub.compile(sums(1, 2))
    check(source, 1, 1 << 20)
    archive = source.stub.export()
    assert copy.stub.import_archive(archive).imported == len(entries(source))
    assert copy.stub.import_archive(archive).already_present == len(entries(source))
    check_sums(copy.stub.compile(sums(1, 2)), 1, 2)
    check(copy, 1, 1 << 20)
    assert copy.stat("programs_compiled") == copy.stat("kernels_compiled") == 0

    for code, cause, damaged in [
        ("INVALID_ARGUMENT", "not a uopd cache archive", b""),
        ("INVALID_ARGUMENT", "cut short", archive[:-1]),
        ("INVALID_ARGUMENT", "damaged after 0 entries", archive[:60] + b"damage" + archive[66:]),
        ("FAILED_PRECONDITION", "format 2", archive[:11] + b"\x02" + archive[12:]),
    ]:
        with fails(code, cause):
            copy.stub.import_archive(damaged)


def test_a_purge_reaches_memory_disk_and_the_shared_tier(start):
    redis = start.redis()
    daemon = start.daemon(redis.flag)
    key = daemon.stub.compile(sums(1)).key
    assert [entry.kind for entry in entries(daemon)] == [CacheEntry.PROGRAM, CacheEntry.KERNEL]
    with fails("INVALID_ARGUMENT"):
        daemon.stub.call("Purge")
    assert daemon.stub.call("Purge", key_prefixes=[key.hex()[:12].upper()]).removed == 1
    response = daemon.stub.compile(sums(1))
    assert (response.origin, response.kernels_compiled) == (CompileResponse.COMPILED, 0)
    assert daemon.stub.call("Purge", all=True).removed == 2
    assert daemon.stub.compile(sums(1)).kernels_compiled == 1
