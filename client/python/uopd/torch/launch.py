"""Runs a program as PyTorch would run an op: on its threads, or on its current CUDA stream."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence

import torch

import uopd
from uopd import settings
from uopd.client import Client
from uopd.device import Device
from uopd.errors import UopdError
from uopd.fallback import FallbackWarning
from uopd.runtime import Program, Submitter, Threads
from uopd.torch.placement import Place
from uopd.torch.translate import Translation
from uopd.v1.graph_pb2 import Graph

_guards = torch._C._dynamo.guards
# From a shape, strides and a type. These skip the dispatcher, which costs more than allocating.
Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]


class CpuLauncher:
    allocate: Allocator = staticmethod(_guards._empty_strided_cpu)

    def __init__(self, translation: Translation) -> None:
        assert translation.graph is not None
        self._is_random, self._faults = translation.is_random, translation.faults
        self.flag_count = len(self._faults)
        self.is_plain = not self._is_random and not self._faults
        # PyTorch's threads spin after each eager op, so a second pool would find the cores taken.
        threads = Threads(torch.get_num_threads(), _openmp_team())
        self.program: Program = uopd.default_client().compile(translation.graph, threads=threads)

    def launch(self, submitter: Submitter, addresses: list[int], variables: Sequence[int]) -> None:
        if self.is_plain:
            submitter.submit([*addresses, 0, 0], variables)
            return
        seed, passed = ctypes.c_int64(), ctypes.create_string_buffer(self.flag_count)
        if self._is_random:
            seed.value = int(self.allocate((), (), torch.int64).random_())
        submitter.submit([*addresses, ctypes.addressof(seed), ctypes.addressof(passed)], variables)
        for (error, message), holds in zip(self._faults, passed.raw, strict=True):
            if not holds:
                raise error(message)


class CudaLauncher:
    """Its device must be the current one. It never waits for the GPU."""

    allocate: Allocator = staticmethod(_guards._empty_strided_cuda)
    is_plain = False  # Whether a launch is no more than a submission.

    def __init__(self, translation: Translation, place: Place) -> None:
        assert translation.graph is not None
        self._is_random, self._ordinal = translation.is_random, place.device.index
        self._failure = ", or ".join(dict.fromkeys(text for _, text in translation.faults))[:250]
        self.flag_count = 1
        client, device = uopd.default_client(), _cuda_device(self._ordinal)
        if not is_capturing(place):
            _unload_unused_programs(self._ordinal)
        self.program = client.compile_on(device, translation.graph, tf32=bool(place.tf32)).loaded
        with _loaded_lock:
            _loaded[self.program] = self._ordinal, weakref.ref(self)

    def launch(self, submitter: Submitter, addresses: list[int], variables: Sequence[int]) -> None:
        if torch._C._cuda_isCurrentStreamCapturing():
            _captured.add(self.program)
        # The caching allocator lends a freed block only to later work on the same stream.
        arena_bytes = submitter.arena_bytes(variables) + submitter.copy_bytes(addresses)
        arena = self.allocate((arena_bytes,), (1,), torch.uint8)
        seed = self.allocate((), (), torch.int64).random_() if self._is_random else None
        passed = self.allocate((), (), torch.bool) if self._failure else None
        extras = [0 if x is None else x.data_ptr() for x in (seed, passed)]
        stream = torch._C._cuda_getCurrentRawStream(self._ordinal)
        submitter.submit(addresses + extras, variables, arena.data_ptr(), arena_bytes, stream)
        if passed is not None:
            torch._assert_async(passed, self._failure)


# Unloading a program waits for the GPU, which spoils a graph capture. These references keep the
# garbage collector from doing so: a program goes only when another is about to be loaded.
_loaded: dict[Program, tuple[int, weakref.ref[CudaLauncher]]] = {}
_loaded_lock = threading.Lock()
# A captured graph launches a program's kernels for as long as it lives, which only it knows.
_captured: set[Program] = set()


def _unload_unused_programs(ordinal: int) -> None:
    with _loaded_lock:
        for program, (device, launcher) in list(_loaded.items()):
            if device == ordinal and launcher() is None:
                del _loaded[program]


Launcher = CpuLauncher | CudaLauncher


def launcher_for(translation: Translation, place: Place) -> Launcher:
    if place.device.type == "cpu":
        return CpuLauncher(translation)
    return CudaLauncher(translation, place)


def precompile(client: Client, graph: Graph | None, place: Place) -> None:
    """Has the daemon compile what a launcher will ask for. Nothing is loaded."""
    if graph is not None:
        client.precompile(graph, _device_of(place), tf32=bool(place.tf32))


def precompile_in_background(graphs: Sequence[tuple[Graph, Place]]) -> None:
    """`precompile`s each in turn. A launcher's own request then shares that compile, and its error."""

    def ask() -> None:
        with contextlib.suppress(UopdError):
            for (graph, place), device in zip(graphs, devices, strict=True):
                client.precompile(graph, device, tf32=bool(place.tf32))

    client, devices = uopd.default_client(), [_device_of(place) for _, place in graphs]
    threading.Thread(target=ask, name="uopd-precompile", daemon=True).start()


def tune(graph: Graph, place: Place, seconds: float) -> None:
    """Has the daemon tune what a launcher will ask for. If it refuses, warns and goes on."""
    try:
        uopd.default_client().tune(graph, seconds, _device_of(place), tf32=bool(place.tf32))
    except UopdError as error:
        # An error of a subclass is one that compiling the graph meets too.
        if type(error) is not UopdError or settings.current().strict:
            raise
        advice = "It runs untuned; UOPD_STRICT=1 makes this an error."
        text = f"uopd: cannot tune a program: {error}. {advice}"
        warnings.warn(text, FallbackWarning, stacklevel=1)


def is_capturing(place: Place) -> bool:
    """Whether a CUDA graph is being captured, which loading or unloading a program would spoil."""
    if place.device.type != "cuda":
        return False
    with torch.cuda.device(place.device):
        return torch.cuda.is_current_stream_capturing()


def _device_of(place: Place) -> Device | None:
    return None if place.device.type == "cpu" else _cuda_device(place.device.index)


@functools.cache
def _cuda_device(ordinal: int) -> Device:
    return Device(f"cuda:{ordinal}")


@functools.cache
def _openmp_team() -> int | None:
    """The GOMP_parallel that PyTorch is linked with, if it uses OpenMP."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value
