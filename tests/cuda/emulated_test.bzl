"""A cc_test that finds the CUDA emulator in place of NVRTC and NVIDIA's driver."""

def _named_libraries_impl(ctx):
    library = ctx.files.library[0]
    links = {"cuda_emulator/" + name: library for name in ctx.attr.names}
    return [DefaultInfo(runfiles = ctx.runfiles(symlinks = links))]

named_libraries = rule(
    implementation = _named_libraries_impl,
    attrs = {"library": attr.label(), "names": attr.string_list()},
)

def emulated_cuda_test(name, data = [], **kwargs):
    native.cc_test(
        name = name,
        data = data + ["//tests/cuda:libraries"],
        # The libraries decline every call, so that it is generated code that these tests run.
        env = {"LD_LIBRARY_PATH": "cuda_emulator", "CUDA_EMULATOR_LIBRARY_FAULT": "declines"},
        **kwargs
    )
