"""Builds C++ from .proto files with the system's protoc, since Bazel's own rules download theirs."""

def cc_proto(name, src, imports = [], deps = [], services = False):
    """Declares a library of a file's messages and, with `services`, NAME_grpc of its stubs.

    Args:
      name: The library of messages.
      src: The .proto file, relative to this package, which is the root for imports and includes.
      imports: The .proto files that it imports, directly or not.
      deps: Their libraries.
      services: Whether the file declares services.
    """
    stem = src[:-len(".proto")]
    outs = [stem + ".pb.cc", stem + ".pb.h"]
    command = "protoc -I%s --cpp_out=$(RULEDIR) $(location %s)" % (native.package_name(), src)
    if services:
        outs += [stem + ".grpc.pb.cc", stem + ".grpc.pb.h"]
        command += " --grpc_out=$(RULEDIR) --plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin)"
    native.genrule(name = name + "_protoc", srcs = [src] + imports, outs = outs, cmd = command)
    native.cc_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        copts = ["-O1"],
        includes = ["."],
        deps = deps + ["@grpc"],
    )
    if services:
        native.cc_library(
            name = name + "_grpc",
            srcs = [stem + ".grpc.pb.cc"],
            hdrs = [stem + ".grpc.pb.h"],
            # The stubs are thin, and optimizing their templates takes minutes.
            copts = ["-O0", "-U_FORTIFY_SOURCE"],
            deps = [name],
        )
