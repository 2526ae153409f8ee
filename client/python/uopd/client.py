"""Has the daemon compile graphs, to run here or on a worker.

program = uopd.default_client().compile(graph)
program.run([x.ctypes.data for x in arrays], [x.nbytes for x in arrays])
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import warnings
from collections.abc import Iterator
from pathlib import Path

from uopd import runtime
from uopd import settings as environment
from uopd.connection import Connection
from uopd.device import Device, DeviceProgram
from uopd.errors import SessionLostError, SettingsError
from uopd.link import Link
from uopd.recompiles import RecompileWatch
from uopd.session import RemoteProgram, Session
from uopd.settings import Settings
from uopd.v1 import daemon_pb2 as pb
from uopd.v1.graph_pb2 import Graph

_cpu_model = functools.cache(runtime.device_model)


class LibraryWarning(RuntimeWarning):
    """A kernel runs generated code, because cuBLASLt or cuDNN is missing or declined its call."""


class Client:
    """Connects on first use, and again after a fork or a daemon's restart. Thread-safe.

    A malformed graph raises GraphError. If no daemon answers in time, calls raise UnavailableError.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._connection = Connection(settings)
        self._recompiles = RecompileWatch()
        self._has_fallen_back = False

    def compile(
        self, graph: Graph, stable_sigmoid: bool = False, threads: runtime.Threads | None = None
    ) -> runtime.Program:
        """The graph's program, loaded into this process. It no longer needs the daemon.

        A number of threads in the settings overrides that of `threads`.
        """
        request = self._request(graph, stable_sigmoid, runtime.host_target())
        request.device_model = _cpu_model()
        response = self._compile(request, graph)
        count, team = threads or runtime.Threads()
        program = runtime.Program(response.program, self.settings.threads or count, team)
        self._annotate(program, response)
        return program

    def compile_on(
        self, device: Device, graph: Graph, stable_sigmoid: bool = False, tf32: bool = False
    ) -> DeviceProgram:
        """The graph's program, loaded on a GPU in this process. The settings may also allow `tf32`."""
        request = self._request(graph, stable_sigmoid, device.target)
        request.device_model = device.model
        request.options.tf32 |= tf32
        response = self._compile(request, graph)
        program = device.load(response.program)
        self._annotate(program.loaded, response)
        program.loaded.report_fallbacks = functools.partial(self._report_fallbacks, response.key)
        return program

    def precompile(self, graph: Graph, device: Device | None = None, tf32: bool = False) -> None:
        """Has the daemon cache what `compile`, or `compile_on` the device, would ask for."""
        self._compile(self._cache_request(graph, device, tf32), graph)

    def tune(
        self, graph: Graph, seconds: float, device: Device | None = None, tf32: bool = False
    ) -> None:
        """Has the daemon search for faster kernels for what `precompile` would ask for.

        It needs the admin role. Time spent waiting for another caller's search counts as searching.
        """
        request = self._cache_request(graph, device, tf32)
        request.job = ""  # A job's first answer is pinned, and must be the tuned one.

        def search(link: Link) -> None:
            sent = request.SerializeToString()
            response = pb.CompileResponse.FromString(link.call("Compile", sent))
            self._note_origins(sent, graph, response.miss)
            self._recompiles.note(response.miss)
            search = pb.TuneRequest(budget_seconds=seconds, program_key=response.key)
            list(link.stream("Tune", search.SerializeToString()))

        with contextlib.suppress(SessionLostError):  # ABORTED: the search was cut short.
            self._connection.retry(search)

    def describe(self, graph: Graph, target: str, tf32: bool = False) -> runtime.Description:
        """Has the daemon cache the graph's program for `target`, which this machine need not have."""
        request = self._request(graph, False, target)
        request.target = target
        request.options.tf32 |= tf32
        # A cache that is being warmed misses by design, so the misses give no recompile warning.
        return runtime.describe(self._compile_quietly(request, graph).program)

    @contextlib.contextmanager
    def claim_trace(self, key: bytes, patience: float = 600) -> Iterator[bytes | None]:
        """Yields what `put_trace` stored, after a wait if another process is making it.

        None means that the caller is to make it, and others wait until the block ends. It is also
        the answer if the daemon is away or keeps no traces for this caller, and after a wait of
        `patience` seconds.
        """
        request = pb.ClaimTraceRequest(key=key).SerializeToString()
        opened = self._connection.try_once(lambda link: link.open("ClaimTrace", request, patience))
        if opened is None:
            yield None
            return
        stream, message = opened
        try:
            response = pb.ClaimTraceResponse.FromString(message)
            yield None if response.claimed else response.trace
        finally:
            stream.cancel()

    def put_trace(self, key: bytes, trace: bytes) -> bool:
        """False if the daemon is away, or refuses."""
        request = pb.PutTraceRequest(key=key, trace=trace).SerializeToString()
        return self._connection.try_once(lambda link: link.call("PutTrace", request)) is not None

    def open_session(self) -> Session:
        """Storage on a worker with the settings' device."""
        return self._connection.retry(
            lambda link: Session(link, self.settings.device), for_session=True
        )

    def compile_for(
        self, session: Session, graph: Graph, stable_sigmoid: bool = False
    ) -> RemoteProgram:
        """The graph's program, to run on the session's worker."""
        request = self._request(graph, stable_sigmoid, session.target)
        request.omit_program, request.device_model = True, session.device_model
        sent = request.SerializeToString()
        program = RemoteProgram(session, sent)
        self._note_origins(sent, graph, program.miss)
        self._recompiles.note(program.miss)
        return program

    def stats(self) -> dict[str, int]:
        """What `uop stats` shows."""
        return dict(pb.StatsResponse.FromString(self._call("Stats", b"")).values)

    def _call(self, method: str, request: bytes) -> bytes:
        return self._connection.retry(lambda link: link.call(method, request))

    def _compile(self, request: pb.CompileRequest, graph: Graph) -> pb.CompileResponse:
        response = self._compile_quietly(request, graph)
        self._recompiles.note(response.miss)
        return response

    def _compile_quietly(self, request: pb.CompileRequest, graph: Graph) -> pb.CompileResponse:
        sent = request.SerializeToString()
        response = pb.CompileResponse.FromString(self._call("Compile", sent))
        self._note_origins(sent, graph, response.miss)
        return response

    def _note_origins(self, request: bytes, graph: Graph, miss: pb.Miss) -> None:
        """They go apart from the request, whose bytes are then the same for jobs at any path.

        A hit sends them too, or `uop viz` would show another job's, or none after a restart.
        """
        if graph.origins.runs:
            digest = _graph_digest(request)
            note = pb.NoteOriginsRequest(graph_digest=digest, origins=graph.origins, miss=miss)
            self._connection.try_once(
                lambda link: link.call("NoteOrigins", note.SerializeToString())
            )

    def _annotate(self, program: runtime.Program, response: pb.CompileResponse) -> None:
        program.report_runs = functools.partial(self._report_runs, response.key)

    def _report_runs(self, key: bytes, runs: int) -> None:
        request = pb.ReportRunsRequest(key=key, runs=runs)
        self._connection.mention("ReportRuns", request.SerializeToString())

    def _cache_request(self, graph: Graph, device: Device | None, tf32: bool) -> pb.CompileRequest:
        request = self._request(graph, False, device.target if device else runtime.host_target())
        request.omit_program, request.device_model = True, device.model if device else _cpu_model()
        request.options.tf32 |= tf32
        return request

    def _report_fallbacks(self, key: bytes, lines: list[str]) -> None:
        request = pb.ReportRunsRequest(key=key, fallbacks=lines)
        self._connection.mention("ReportRuns", request.SerializeToString())
        if not self._has_fallen_back:
            self._has_fallen_back = True
            text = f"uopd: {lines[0]}. Its generated code may be slower; see `uop explain`."
            warnings.warn(text, LibraryWarning, stacklevel=2)

    def _request(self, graph: Graph, stable_sigmoid: bool, best_target: str) -> pb.CompileRequest:
        request = pb.CompileRequest(
            graph=graph,
            target=self.settings.target_like(best_target),
            options=pb.CompileOptions(stable_sigmoid=stable_sigmoid, tf32=self.settings.tf32),
            job=self.settings.job,
        )
        request.graph.ClearField("origins")
        if self.settings.dump_graphs:
            name = _graph_digest(request.SerializeToString()).hex()[:16]
            _dump(graph, Path(self.settings.dump_graphs), name)
        return request


def _graph_digest(request: bytes) -> bytes:
    """Of the graph in a serialized CompileRequest, which costs far less than serializing it again."""
    # The graph is field 1, and this message reads its field 1 as plain bytes.
    return hashlib.sha256(pb.CompileByDigestRequest.FromString(request).digest).digest()


def _dump(graph: Graph, folder: Path, name: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.pb").write_bytes(graph.SerializeToString())
    except OSError as error:
        raise SettingsError(f"cannot write to UOPD_DUMP_GRAPHS: {error}") from None


@functools.cache
def default() -> Client:
    return Client(environment.current())
