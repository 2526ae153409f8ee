"""Bare calls to a daemon, with none of a client library's retries."""

import contextlib

import grpc
import pytest

from uopd.v1 import cache_admin_pb2 as admin
from uopd.v1 import daemon_pb2 as pb

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
]


@contextlib.contextmanager
def fails(code, text=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert text in caught.value.details()


class Stub:
    """One connection."""

    def __init__(self, address, credentials=None, metadata=()):
        self.metadata = metadata
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, _OPTIONS)
        else:
            self.channel = grpc.insecure_channel(address, _OPTIONS)

    def method(self, name):
        module = pb if name in pb.DESCRIPTOR.services_by_name["Daemon"].methods_by_name else admin
        (service,) = module.DESCRIPTOR.services_by_name.values()
        about = service.methods_by_name[name]
        kinds = [
            "stream" if s else "unary" for s in (about.client_streaming, about.server_streaming)
        ]
        request, response = (getattr(module, t.name) for t in (about.input_type, about.output_type))
        path = f"/{service.full_name}/{name}"
        make = getattr(self.channel, "_".join(kinds))
        return make(path, request.SerializeToString, response.FromString), request

    def call(self, name, timeout=60, **fields):
        method, request = self.method(name)
        return method(request(**fields), timeout=timeout, metadata=self.metadata)

    def begin(self, name, timeout=60, **fields):
        method, request = self.method(name)
        return method.future(request(**fields), timeout=timeout, metadata=self.metadata)

    def compile(self, graph, **fields):
        return self.call("Compile", graph=graph, **fields)

    def stats(self):
        return dict(self.call("Stats").values)

    def export(self):
        return b"".join(chunk.data for chunk in self.call("Export"))

    def import_archive(self, archive):
        chunks = [archive[i : i + 1000] for i in range(0, len(archive), 1000)]
        messages = (admin.ArchiveChunk(data=chunk) for chunk in chunks)
        return self.method("Import")[0](messages, timeout=60, metadata=self.metadata)

    def health(self):
        """Whether the standard health service says SERVING."""
        return self.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", 60) == b"\x08\x01"


class Session:
    def __init__(self, stub, device=""):
        self.stub = stub
        self.stream = stub.call("OpenSession", timeout=None, device=device)
        self.about = next(self.stream)

    def call(self, name, **fields):
        return self.stub.call(name, session=self.about.id, **fields)

    def allocate(self, *sizes):
        return list(self.call("Allocate", sizes=sizes).buffers)

    def download(self, buffer, size):
        return self.call("Download", buffer=buffer, size=size).data

    def close(self):
        self.stream.cancel()
