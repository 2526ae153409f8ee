"""The runtime's own declarations of cuBLASLt and cuDNN agree with NVIDIA's headers."""

import subprocess
from pathlib import Path

import pytest

from tests.cuda.library_calls import NVIDIA

pytestmark = pytest.mark.skipif(NVIDIA is None, reason="PyTorch came without cuBLASLt and cuDNN")

SOURCE = """
#include <cublasLt.h>
#include <cudnn_graph.h>

#include <cstddef>
#include <type_traits>

#include "engine/runtime/cuda/libraries/cublas_lt_api.h"
#include "engine/runtime/cuda/libraries/cudnn_api.h"

// Whether a value of our type is passed as one of theirs is. Any handle is our void*.
template <typename Ours, typename Theirs>
constexpr bool Matches() {
  using OurTarget = std::remove_cv_t<std::remove_pointer_t<Ours>>;
  using TheirTarget = std::remove_cv_t<std::remove_pointer_t<Theirs>>;
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    if constexpr (std::is_void_v<OurTarget>) return !std::is_pointer_v<TheirTarget>;
    else return Matches<OurTarget, TheirTarget>();
  } else if constexpr (std::is_enum_v<Theirs> || std::is_class_v<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs) && !std::is_pointer_v<Ours>;
  } else {
    return std::is_same_v<Ours, Theirs>;
  }
}

template <typename OurResult, typename... Ours, typename TheirResult, typename... Theirs>
constexpr bool SignaturesMatch(OurResult (*)(Ours...), TheirResult (*)(Theirs...)) {
  return Matches<OurResult, TheirResult>() && (Matches<Ours, Theirs>() && ...);
}

#define FUNCTION(result, name, parameters) \\
  static_assert(SignaturesMatch(static_cast<result(*) parameters>(nullptr), &name), #name);
#define CONSTANT(ours, theirs, value) static_assert(theirs == value, #theirs);
UOPD_CUBLAS_LT_FUNCTIONS(FUNCTION)
UOPD_CUBLAS_LT_CONSTANTS(CONSTANT)
UOPD_CUDNN_FUNCTIONS(FUNCTION)
UOPD_CUDNN_CONSTANTS(CONSTANT)

using Ours = uopd::cublas_lt::HeuristicResult;
using Theirs = cublasLtMatmulHeuristicResult_t;
static_assert(offsetof(Ours, algorithm) == offsetof(Theirs, algo));
static_assert(offsetof(Ours, workspace_bytes) == offsetof(Theirs, workspaceSize));
static_assert(offsetof(Ours, status) == offsetof(Theirs, state));

CONSTANT(kWrong, CUDNN_DATA_BFLOAT16, 14)
FUNCTION(int, cudnnBackendSetAttribute, (void*, int, int, int, const void*))
"""

# These belong to NVIDIA's compiler, which is not installed. The declarations need only this of them.
COMPILER_HEADERS = {
    "crt/host_config.h": "",
    "crt/host_defines.h": """
        #define __host__
        #define __device__
        #define __device_builtin__
        #define __cudart_builtin__
        #define CUDARTAPI
        #define CUDARTAPI_CDECL
        #define __align__(n) __attribute__((aligned(n)))
        #define __builtin_align__(n) __align__(n)
    """,
    "cuda_fp16.h": "struct __half;",
    "cuda_bf16.h": "struct __nv_bfloat16;",
}


def test_every_constant_and_signature_agrees_and_two_planted_mistakes_do_not(tmp_path):
    (tmp_path / "crt").mkdir()
    for name, text in COMPILER_HEADERS.items():
        (tmp_path / name).write_text(text)
    folders = [tmp_path, NVIDIA / "cu13/include", NVIDIA / "cudnn/include"]
    done = subprocess.run(
        ["clang++-19", "-std=c++20", "-fsyntax-only", "-w", f"-iquote{Path(__file__).parents[2]}"]
        + [f"-I{folder}" for folder in folders]
        + ["-xc++", "-"],
        input=SOURCE,
        capture_output=True,
        text=True,
        check=False,
    )
    errors = [line.split()[-1] for line in done.stderr.splitlines() if "error: " in line]
    assert errors == ["CUDNN_DATA_BFLOAT16", "cudnnBackendSetAttribute"], done.stderr
