"""The compiler's fingerprint: a hash of its sources that is part of every cache key."""

# buildifier: disable=unnamed-macro
def compiler_sources():
    """Offers this package's non-test sources to the fingerprint. Every engine package calls it."""
    native.filegroup(
        name = "compiler_sources",
        srcs = native.glob(
            ["**/*.cc", "**/*.h", "**/*.inc"],
            exclude = ["**/*_test.cc"],
            allow_empty = True,
        ),
        visibility = ["//engine:__pkg__"],
    )

def compiler_fingerprint(name, packages, **kwargs):
    """A library that defines CompilerFingerprint(). A change of source recompiles only its one line.

    Args:
      name: The library's name; its header is NAME.h.
      packages: The packages, besides this one, that call compiler_sources().
      **kwargs: Passed to the cc_library.
    """
    native.genrule(
        name = name + "_source",
        srcs = [":compiler_sources", "@llvm//:version.txt"] +
               [package + ":compiler_sources" for package in packages],
        outs = [name + ".cc"],
        cmd = "$(location //tools/build:fingerprint.sh) $(SRCS) > $@",
        tools = ["//tools/build:fingerprint.sh"],
    )
    native.cc_library(
        name = name,
        srcs = [name + ".cc"],
        hdrs = [name + ".h"],
        deps = ["@absl"],
        **kwargs
    )
