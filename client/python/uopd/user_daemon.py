"""Starts the per-user daemon, which listens on a private Unix socket and exits when idle."""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from uopd import user_cache
from uopd.errors import UnavailableError

_IDLE_TIMEOUT = "10m"
_START_SECONDS = 60
_EXIT_IN_USE = 3  # The address or the cache folder is another process's.

_starting = threading.Lock()  # A lock on a file does not exclude this process's other threads.


def _renew_lock() -> None:
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


def find_program(name: str) -> Path:
    """One of uopd's programs: the installed package's, else the checkout's, else one on PATH."""
    package = Path(__file__).resolve().parent
    for folder in (package / "bin", package / "../../../dist/bin"):
        if (folder / name).is_file():
            return (folder / name).resolve()
    if found := shutil.which(name):
        return Path(found)
    raise UnavailableError(f"cannot find the {name} program; ./dev build makes it")


def address() -> str:
    return f"unix:{_folder() / 'daemon.sock'}"


def nvrtc_variables() -> dict[str, str]:
    """The environment in which a daemon finds an NVRTC from pip, such as PyTorch's, if there is one."""
    found = (file for each in sys.path for file in Path(each).glob("nvidia/*/lib/libnvrtc.so.*"))
    if (library := next(found, None)) is None:
        return {}
    folders = [os.environ.get("LD_LIBRARY_PATH"), str(library.parent.absolute())]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def nvrtc_folders() -> list[Path]:
    """Where this process would find NVRTC: on its library path, and in pip's packages."""
    packages = (folder for each in sys.path for folder in Path(each).glob("nvidia/*/lib"))
    named = map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    return [each.resolve() for each in (*named, *packages) if any(each.glob("libnvrtc.so.*"))]


def _share_nvrtc(links: Path) -> None:
    """Links this process's NVRTC into the daemon's --nvrtc_dir, whoever started the daemon.

    The daemon takes the first that suits, so a name that sorts last keeps its earlier choices.
    """
    links.mkdir(exist_ok=True)
    known = {link.resolve() for link in links.iterdir()}
    for folder in dict.fromkeys(nvrtc_folders()):
        if folder not in known:
            (links / f"{time.time_ns()}-{threading.get_native_id()}").symlink_to(folder)


def ensure_running() -> bool:
    """Returns once the daemon listens: true if it did not at first.

    Of any number of concurrent callers, one starts it.
    """
    try:
        folder = user_cache.make_private(_folder())
        _share_nvrtc(folder / "nvrtc")
        if _is_listening(folder):
            return False
        with _starting, open(folder / "start.lock", "wb") as lock:
            # Unlike flock, this is not inherited by a process that forks meanwhile.
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not _is_listening(folder):
                with user_cache.claim() as cache:
                    _start(folder, cache)
        return True
    except OSError as error:
        raise UnavailableError(f"cannot start a daemon at {address()}: {error}") from None


def _folder() -> Path:
    """client/cpp/options.cc follows the same rule."""
    # Slurm and su pass on a login session's variable, though its folder is absent or another's.
    if base := os.environ.get("XDG_RUNTIME_DIR"):
        is_usable = os.path.isdir(base) and os.access(base, os.W_OK | os.X_OK)
        if is_usable and os.stat(base).st_uid == os.geteuid():
            return Path(base).absolute() / "uopd"
    return Path(f"/tmp/uopd-{os.geteuid()}")


def _is_listening(folder: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)  # A stopped daemon's queue of connections may be full.
        return probe.connect_ex(str(folder / "daemon.sock")) in (0, errno.EAGAIN)


def _start(folder: Path, cache: user_cache.Claim) -> None:
    command = [
        str(find_program("uopd")),
        f"--listen=unix:{folder / 'daemon.sock'}",
        f"--cache_dir={cache.folder}",
        f"--nvrtc_dir={folder / 'nvrtc'}",
        f"--idle_timeout={_IDLE_TIMEOUT}",
    ]
    log = folder / "daemon.log"
    deadline = time.monotonic() + _START_SECONDS
    # A predecessor closes its socket a moment before it lets go of the cache.
    for pause in (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 0):
        status = _run_until_listening(command, cache, log, deadline)
        if status is None:
            return
        if status != _EXIT_IN_USE:
            break
        time.sleep(pause)
    last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    raise UnavailableError(f"the daemon exited with status {status}: {last_line} (see {log})")


def _run_until_listening(
    command: list[str], cache: user_cache.Claim, log: Path, deadline: float
) -> int | None:
    """The daemon's exit status, or None if it is serving."""
    with open(log, "wb") as output:
        output.write(b"cache in %s\n" % bytes(cache.folder))
        output.flush()
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=cache.locks,
            cwd="/",
            start_new_session=True,
        )
    while not _is_listening(log.parent):
        if process.poll() is not None:
            return process.returncode
        if time.monotonic() > deadline:
            process.kill()
            process.wait()
            raise UnavailableError(f"the daemon did not start in {_START_SECONDS} s (see {log})")
        time.sleep(0.005)
    process.returncode = 0  # It outlives this process, so Popen should not warn that it still runs.
    return None
