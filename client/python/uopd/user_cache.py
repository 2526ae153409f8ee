"""Chooses the per-user daemon's cache folder, in a home that many machines may share.

A cache folder serves one daemon at a time. The home holds a few, which any machine may lock and
use, so a job on a new machine finds earlier compiles and the home does not fill up.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import socket
import stat
import struct
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from uopd.errors import UnavailableError

_FOLDERS_IN_HOME, _TEMPORARY_FOLDERS = 4, 64
# A daemon closes its socket a moment before it lets go of its cache.
_PREDECESSOR_SECONDS = 3.0
_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)  # A struct flock.

_ON_DISK = ("bcachefs", "btrfs", "ecryptfs", "ext2", "ext3", "ext4", "f2fs", "xfs", "zfs")


class Claim(NamedTuple):
    folder: Path
    locks: tuple[int, ...]  # File descriptors. The claim lasts while any process has them open.


@contextlib.contextmanager
def claim() -> Iterator[Claim]:
    """A folder that no other daemon uses. A daemon started meanwhile must inherit the locks."""
    claimed = _claim_in_home() or _claim_temporary()
    try:
        yield claimed
    finally:
        for lock in claimed.locks:
            os.close(lock)


def make_private(folder: Path) -> Path:
    """Creates or checks a folder that no other user may enter, as it leads to code that is run."""
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise UnavailableError(f"{folder} must be a folder of your own, with mode 700")
    return folder


def locks_reach_all_machines(file_system: str, options: Sequence[str]) -> bool:
    """Whether a lock on such a mount excludes every machine that can reach the file."""
    if file_system in ("nfs", "nfs4"):
        return not {"nolock", "local_lock=all", "local_lock=posix"}.intersection(options)
    if file_system == "lustre":
        return "flock" in options
    return file_system in ("ceph", "gpfs", "overlay", "tmpfs", *_ON_DISK)


def _mount_of(folder: Path) -> tuple[str, list[str]]:
    """The type and the options of the file system that holds a folder."""
    handle = os.open(folder, os.O_PATH)
    try:
        about = Path(f"/proc/self/fdinfo/{handle}").read_text()
    finally:
        os.close(handle)
    mount_id = about.partition("mnt_id:")[2].split()[:1]
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        if line.split()[:1] == mount_id:
            file_system, *_, options = line.partition(" - ")[2].split()
            return file_system, options.split(",")
    return "unknown", []


def _claim_in_home() -> Claim | None:
    # Not the default cache folder, which a daemon started by hand would then find locked.
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "uopd-user"
    try:
        # Version 0.1.0 made a folder for each host name. No other machine uses it.
        own = home / socket.gethostname()
        if own.is_dir() and _await(lambda: _has_no_daemon(own)):
            return Claim(own, ())
        for folder in reversed((home, *home.parents)):
            if not folder.exists():
                folder.mkdir(mode=0o700, exist_ok=True)
        if not locks_reach_all_machines(*_mount_of(home)):
            return None
        return _claim_one_of([home / f"any-host-{n + 1}" for n in range(_FOLDERS_IN_HOME)])
    except OSError:  # Compute nodes may see the home read-only, over its quota, or not at all.
        return None


def _claim_temporary() -> Claim:
    parent = make_private(Path(tempfile.gettempdir(), f"uopd-cache-{os.geteuid()}"))
    host = socket.gethostname()  # TMPDIR too may be on a shared file system.
    if claimed := _claim_one_of([parent / f"{host}-{n + 1}" for n in range(_TEMPORARY_FOLDERS)]):
        return claimed
    raise UnavailableError(f"every cache folder in {parent} is in use")


def _claim_one_of(folders: list[Path]) -> Claim | None:
    """Takes the first that is free, starting with those that this machine used last."""
    host = socket.gethostname().encode()
    with contextlib.ExitStack() as stack:
        locks = {}
        for folder in folders:
            path = folder.with_name(f"{folder.name}.lock")
            locks[folder] = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            stack.callback(os.close, locks[folder])
        # A lock file holds the name of the last machine to lock it.
        ours = [folder for folder in folders if os.pread(locks[folder], 256, 0) == host]

        def first_free(candidates: list[Path]) -> Path | None:
            return next((each for each in candidates if _try_lock(locks[each])), None)

        if ours:
            _await(lambda: first_free(ours) is not None)
        if (chosen := first_free(ours + folders)) is None:
            return None
        os.ftruncate(locks[chosen], os.pwrite(locks[chosen], host, 0))
        return Claim(chosen, (os.dup(locks[chosen]),))


def _try_lock(file: int) -> bool:
    # Unlike lockf's, this lock passes to a child. Unlike flock's, it reaches all machines on GPFS.
    try:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, _WHOLE_FILE)
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.EACCES):
            raise
        return False
    return True


def _has_no_daemon(folder: Path) -> bool:
    """Tries the lock that a daemon on this machine holds on its cache folder."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(handle, fcntl.LOCK_UN)
    except BlockingIOError:
        return False
    finally:
        os.close(handle)
    return True


def _await(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PREDECESSOR_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
