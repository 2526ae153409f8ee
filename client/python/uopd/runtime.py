"""Runs compiled programs in this process, on the caller's own memory."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import NamedTuple

from uopd.errors import GraphError, UopdError

_ABI_VERSION = 1
_FIRST_REPORT = 4
_ZERO = c_int64(0)
_INVALID_ARGUMENT = 3
_RESOURCE_EXHAUSTED = 8

# The library's thread settings apply to whatever is loaded next.
_loading = threading.Lock()
os.register_at_fork(
    before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
)


class Parameter(NamedTuple):
    bytes: int  # 0 for an unused position, which accepts any buffer.
    dtype: str
    read: bool  # Its contents at entry may matter.
    written: bool


class Launch(NamedTuple):
    name: str
    kernel: int  # Launches of one kernel have the same number.
    tasks: int
    flops: int
    bytes_accessed: int


class Threads(NamedTuple):
    number: int = 0  # 0 means every available CPU.
    team: int | None = None  # The address of a GOMP_parallel to borrow them from.


class _Parameter(ctypes.Structure):
    _fields_ = (
        ("bytes", c_int64),
        ("dtype", c_char_p),
        ("read", c_int32),
        ("written", c_int32),
        ("alias_group", c_int32),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kernel", c_int64),
        ("tasks", c_int64),
        ("flops", c_int64),
        ("bytes_accessed", c_int64),
    )


class _Description(ctypes.Structure):
    _fields_ = (
        ("target", c_char_p),
        ("arena_bytes", c_int64),
        ("parameter_count", c_int64),
        ("parameters", POINTER(_Parameter)),
        ("variable_count", c_int64),
        ("variables", c_void_p),
        ("launch_count", c_int64),
        ("launches", POINTER(_Launch)),
    )


@functools.cache
def library() -> ctypes.CDLL:
    path = Path(__file__).with_name("libuopd_runtime.so")
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        raise UopdError(f"cannot load the runtime ({error}); ./dev build makes it") from None
    if loaded.uopd_abi_version() != _ABI_VERSION:
        raise UopdError(f"{path} is from another version of uopd; ./dev build replaces it")
    loaded.uopd_last_error.restype = loaded.uopd_host_target.restype = c_char_p
    loaded.uopd_load.argtypes = (c_char_p, c_int64, POINTER(c_void_p))
    loaded.uopd_load_on.argtypes = (c_void_p, *loaded.uopd_load.argtypes)
    loaded.uopd_device_target.restype, loaded.uopd_address.restype = c_char_p, c_void_p
    loaded.uopd_device_model.restype = c_char_p
    loaded.uopd_take_fallbacks.restype = c_char_p
    loaded.uopd_describe.restype = POINTER(_Description)
    loaded.uopd_run.argtypes = (c_void_p, c_void_p, c_void_p, c_int64, c_void_p, c_int64, c_void_p)
    loaded.uopd_arena_bytes.argtypes, loaded.uopd_arena_bytes.restype = (
        (c_void_p, c_char_p),
        c_int64,
    )
    return loaded


def failure(code: int) -> Exception:
    kinds = {_INVALID_ARGUMENT: GraphError, _RESOURCE_EXHAUSTED: MemoryError}
    return kinds.get(code, UopdError)(library().uopd_last_error().decode(errors="replace"))


def host_target() -> str:
    """The best target for this CPU."""
    return library().uopd_host_target().decode()


def device_model(device: c_void_p | None = None) -> str:
    """The name that tuned kernels are kept under, for this CPU or for an open device."""
    return library().uopd_device_model(device).decode(errors="replace")


class Description(NamedTuple):
    arena_bytes: int
    launches: list[Launch]
    kernel_keys: dict[int, bytes]  # By a launch's `kernel`.
    serialized: bytes = b""

    def arena_bytes_for(self, variables: Sequence[int]) -> int:
        """For a run with these variables. `arena_bytes` is for their upper bounds."""
        if not self.arena_bytes or not variables:
            return self.arena_bytes
        with _inspected(self.serialized) as handle:
            if len(variables) < library().uopd_describe(handle).contents.variable_count:
                raise GraphError("the program takes more variables than it was given")
            return _arena_bytes(handle, struct.pack(f"{len(variables)}q", *variables))


def _arena_bytes(handle: c_void_p | None, variables: bytes) -> int:
    if (size := library().uopd_arena_bytes(handle, variables)) < 0:
        raise failure(_RESOURCE_EXHAUSTED)
    return size


@contextlib.contextmanager
def _inspected(serialized: bytes) -> Iterator[c_void_p]:
    native, handle = library(), c_void_p()
    if code := native.uopd_inspect(serialized, c_int64(len(serialized)), ctypes.byref(handle)):
        raise failure(code)
    try:
        yield handle
    finally:
        native.uopd_free(handle)


def describe(serialized: bytes) -> Description:
    """Of a program for any target. Nothing is loaded."""
    native = library()
    native.uopd_kernel_key.restype = c_void_p
    with _inspected(serialized) as handle:
        about = native.uopd_describe(handle).contents
        launches = _launches_of(about)
        keys = {x.kernel: native.uopd_kernel_key(handle, c_int64(x.kernel)) for x in launches}
        digests = {i: ctypes.string_at(key, 32) for i, key in keys.items()}
        return Description(about.arena_bytes, launches, digests, serialized)


def _launches_of(about: _Description) -> list[Launch]:
    return [
        Launch(k.name.decode(), k.kernel, k.tasks, k.flops, k.bytes_accessed)
        for k in about.launches[: about.launch_count]
    ]


class Program:
    """A loaded program. Thread-safe, and it keeps working in the child of a fork."""

    _handle = None
    # If set, is told how many more runs there have been, each time that their number has doubled.
    report_runs: Callable[[int], None] | None = None
    # If set, is told of each kernel that runs generated code in place of its library call.
    report_fallbacks: Callable[[list[str]], None] | None = None
    _runs = 0

    def __init__(
        self,
        serialized: bytes,
        threads: int = 0,
        team: int | None = None,
        device: c_void_p | None = None,
    ) -> None:
        native, handle = library(), c_void_p()
        if device:
            code = native.uopd_load_on(device, serialized, len(serialized), handle)
        else:
            with _loading:
                native.uopd_set_threads(min(threads, 2**31 - 1))
                native.uopd_set_thread_team(c_void_p(team))
                code = native.uopd_load(serialized, len(serialized), handle)
        if code:
            raise failure(code)
        self._free, self._handle = native.uopd_free, handle
        about = native.uopd_describe(handle).contents
        self.target: str = about.target.decode()
        self.arena_bytes: int = about.arena_bytes
        self.parameters = [
            Parameter(p.bytes, p.dtype.decode(), bool(p.read), bool(p.written))
            for p in about.parameters[: about.parameter_count]
        ]
        self.variable_count: int = about.variable_count
        self.launches = _launches_of(about)

    def __del__(self) -> None:
        if self._handle:
            self._free(self._handle)

    def bind(self, addresses: Sequence[int], sizes: Sequence[int]) -> Call:
        """Prepares for many runs on the same buffers. Sizes are in bytes."""
        return Call(self, addresses, sizes)

    def run(
        self, addresses: Sequence[int], sizes: Sequence[int], variables: Sequence[int] = ()
    ) -> None:
        """Raises GraphError, having run nothing, if the arguments do not fit the program."""
        Call(self, addresses, sizes).run(variables)

    def _report(self, runs: int) -> None:
        """After a run. With no `report_fallbacks`, it acts only if `runs` is a power of two."""
        if self.report_fallbacks and (lines := library().uopd_take_fallbacks(self._handle)):
            self.report_fallbacks(lines.decode(errors="replace").splitlines())
        if runs >= _FIRST_REPORT and runs.bit_count() == 1 and self.report_runs:
            self.report_runs(runs if runs == _FIRST_REPORT else runs // 2)


class Submitter:
    """Runs a program on other buffers each time, at the least cost. Thread-safe.

    `extents` are the bytes of each buffer beyond which, with the caller's variables, the graph names
    no element. Those past them are never written. docs/ir.md says when they are not read either.
    There may be more buffers and variables than the program takes, as it leaves off the unused last.
    """

    def __init__(self, program: Program, extents: Sequence[int], variable_count: int) -> None:
        if len(extents) < len(program.parameters) or variable_count < program.variable_count:
            raise GraphError("the program takes more buffers or variables than it was given")
        self._program, self._submit = program, library().uopd_submit
        self._addresses = struct.Struct(f"{len(extents)}P").pack
        self._variables = struct.Struct(f"{variable_count}q").pack
        self._extents = struct.pack(f"{len(extents)}q", *extents)

    def arena_bytes(self, variables: Sequence[int]) -> int:
        """What a CUDA run with these variables needs for its intermediates."""
        program = self._program
        if not program.variable_count:
            return program.arena_bytes
        return _arena_bytes(program._handle, self._variables(*variables))

    def copy_bytes(self, addresses: Sequence[int]) -> int:
        """What a CUDA run's arena needs besides that, to align these buffers."""
        if math.gcd(16, *addresses) == 16:
            return 0
        pairs = zip(self._program.parameters, addresses, strict=False)
        return sum(-(-each.bytes // 256) * 256 for each, address in pairs if address % 16)

    def submit(
        self,
        addresses: Sequence[int],
        variables: Sequence[int],
        arena: int = 0,
        arena_bytes: int = 0,
        stream: int = 0,
    ) -> None:
        """A CPU runs it now. CUDA queues it on `stream`, with its intermediates in `arena`.

        Raises GraphError, having run nothing, if the arguments do not fit the program.
        """
        program, buffers = self._program, self._addresses(*addresses)
        values = self._variables(*variables)
        # The function has no `argtypes`, as their conversions would double the cost of this call.
        if arena or stream:
            rest = c_void_p(arena), c_int64(arena_bytes), c_void_p(stream)
            code = self._submit(program._handle, buffers, self._extents, values, *rest)
        else:
            code = self._submit(program._handle, buffers, self._extents, values, None, _ZERO, None)
        if code:
            raise failure(code)
        program._runs = runs = program._runs + 1
        if not runs & (runs - 1) or program.report_fallbacks:
            program._report(runs)


class Call:
    """A program with its buffers, which the caller keeps alive. Runs release the GIL."""

    def __init__(self, program: Program, addresses: Sequence[int], sizes: Sequence[int]) -> None:
        if len(addresses) != len(sizes):
            raise GraphError(f"{len(addresses)} addresses were given with {len(sizes)} sizes")
        self.program = program
        self._run = library().uopd_run
        self._addresses = (c_void_p * len(addresses))(*addresses)
        self._sizes = (c_int64 * len(sizes))(*sizes)

    def replace(self, position: int, address: int, size: int) -> None:
        self._addresses[position], self._sizes[position] = address, size

    def run(self, variables: Sequence[int] = ()) -> None:
        self._launch(variables, None)
        self.program._runs = runs = self.program._runs + 1
        self.program._report(runs)

    def profile(self, variables: Sequence[int] = ()) -> list[float]:
        """Runs, and returns the seconds that each of `program.launches` took."""
        nanoseconds = (c_int64 * len(self.program.launches))()
        self._launch(variables, nanoseconds)
        return [each * 1e-9 for each in nanoseconds]

    def _launch(self, variables: Sequence[int], times: ctypes.Array[c_int64] | None) -> None:
        values = None
        if variables:
            values = (c_int64 * len(variables))(*variables)
            if list(values) != list(variables):
                raise GraphError(f"variables {list(variables)} do not fit in 64 bits")
        handle, sizes = self.program._handle, self._sizes
        if code := self._run(
            handle, self._addresses, sizes, len(sizes), values, len(variables), times
        ):
            raise failure(code)
