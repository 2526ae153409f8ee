"""Builds libvalkey, the Valkey project's client for Valkey and Redis.

Debian 12 has no C or C++ client with TLS and Redis Cluster. The Valkey project publishes
libvalkey's sources within its Python package, so pip fetches them, from whichever index it is
set up to use, and checks their hash.
"""

_BUILD = """exports_files(["COPYING"])

cc_library(
    name = "libvalkey",
    srcs = glob(
        ["src/*.c", "src/*.h"],
        exclude = ["src/rdma.c"],
    ),
    hdrs = glob(["include/valkey/*.h"]),
    copts = [
        "-w",
        "-std=c99",
        "-Iexternal/libvalkey/src",
        "-Iexternal/libvalkey/include/valkey",
    ],
    includes = ["include"],
    local_defines = ["VALKEY_USE_THREADS"],
    visibility = ["//visibility:public"],
    deps = ["@ssl"],
)
"""

def _libvalkey_impl(ctx):
    package = "libvalkey-" + ctx.attr.package_version
    ctx.file("requirements.txt", "libvalkey==%s --hash=sha256:%s\n" % (ctx.attr.package_version, ctx.attr.sha256))

    # Without -I, a build that pip itself has started would not find pip.
    pip = ["python3", "-I", "-m", "pip"]
    result = ctx.execute(pip + ["download", "--no-deps", "--no-binary=libvalkey", "--requirement=requirements.txt"])
    if result.return_code:
        fail("pip could not fetch the sources of %s.\n%s" % (package, result.stderr))
    ctx.extract(package + ".tar.gz", stripPrefix = package + "/vendor/libvalkey")
    ctx.file("BUILD.bazel", _BUILD)

libvalkey = repository_rule(
    implementation = _libvalkey_impl,
    attrs = {
        "package_version": attr.string(mandatory = True),
        "sha256": attr.string(mandatory = True),
    },
)
