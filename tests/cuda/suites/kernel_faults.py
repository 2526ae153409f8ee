"""The emulator's checks on kernels can fail. Each kernel is right unless told to make a mistake."""

import re

import numpy as np
import pytest

from tests.cuda.cuda_api import CudaError, create, image_of, refused, run, take_violations

pytestmark = pytest.mark.usefixtures("context")

SOURCE = r"""
extern __shared__ __align__(16) int shared[];
#define SHARED(p) ((unsigned)__cvta_generic_to_shared(p))
#define T threadIdx.x
struct alignas(16) Four { int at[4]; };
__device__ void start_copy(int* to, int* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;"
               :: "r"(SHARED(to)), "l"(from) : "memory");
}
__device__ void wait_for_copies() { asm volatile("cp.async.wait_group 0;" ::: "memory"); }
"""

# Each body reverses 64 integers. Its mistake has this error, and a report with these words.
KERNELS = {
    "no_barrier_before_a_read": (
        "shared[T] = x[T]; if (!wrong) __syncthreads(); x[T] = shared[63 - T];",
        "LAUNCH_FAILED",
        "a race",
    ),
    "no_barrier_before_reuse": (
        """shared[T] = x[T]; __syncthreads(); x[T] = shared[63 - T];
        if (!wrong) __syncthreads(); shared[T] = 0;""",
        "LAUNCH_FAILED",
        "a race",
    ),
    "a_warps_barrier_for_the_block": (
        "shared[T] = x[T]; if (wrong) __syncwarp(); else __syncthreads(); x[T] = shared[63 - T];",
        "LAUNCH_FAILED",
        "a race",
    ),
    "a_shuffle_for_a_warps_barrier": (
        """shared[T ^ 31] = x[T]; if (wrong) __shfl_sync(~0u, 0, 0); else __syncwarp();
        int y = shared[T]; __syncthreads(); x[T ^ 32] = y;""",
        "LAUNCH_FAILED",
        "a race",
    ),
    "a_named_barrier_for_each_warp": (
        """shared[T] = x[T];
        asm volatile("bar.sync %0, %1;" :: "r"(wrong ? T / 32 : 1), "r"(wrong ? 32 : 64) : "memory");
        x[T] = shared[63 - T];""",
        "LAUNCH_FAILED",
        "a race",
    ),
    "no_wait_for_a_copy": (
        """start_copy(shared + T, x + T); if (!wrong) wait_for_copies();
        __syncthreads(); x[T] = shared[63 - T];""",
        "LAUNCH_FAILED",
        "a missing wait",
    ),
    "a_wait_for_too_few_groups": (
        """start_copy(shared + T, x + T); if (!wrong) asm volatile("cp.async.commit_group;");
        asm volatile("cp.async.wait_group 1;" ::: "memory");
        __syncthreads(); x[T] = shared[63 - T];""",
        "LAUNCH_FAILED",
        "a missing wait",
    ),
    "a_wait_after_the_barrier": (
        """start_copy(shared + T, x + T); if (!wrong) wait_for_copies();
        __syncthreads(); wait_for_copies(); x[T] = shared[63 - T];""",
        "LAUNCH_FAILED",
        "a missing wait",
    ),
    "a_copy_over_what_is_being_read": (
        """shared[T] = x[T]; __syncthreads(); int y = shared[63 - T]; if (!wrong) __syncthreads();
        start_copy(shared + T, x + T); wait_for_copies(); x[T] = y;""",
        "LAUNCH_FAILED",
        "a race",
    ),
    "a_barrier_in_each_branch": (
        """int y = x[T]; if (wrong && T < 32) __syncthreads(); else __syncthreads();
        x[63 - T] = y;""",
        "LAUNCH_FAILED",
        "a divergent barrier",
    ),
    "an_exit_before_a_barrier": (
        "int y = x[T]; if (wrong && T == 5) return; __syncthreads(); x[63 - T] = y;",
        "LAUNCH_FAILED",
        "1 have exited; 63 wait for a barrier",
    ),
    "half_a_warp_in_ldmatrix": (
        """int y = x[T]; unsigned r;
        if (!wrong || T < 16) asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                                           : "=r"(r) : "r"(SHARED(shared)));
        __syncthreads(); x[63 - T] = y;""",
        "LAUNCH_FAILED",
        "16 wait for ldmatrix",
    ),
    "a_lane_outside_its_mask": (
        """int y = __shfl_xor_sync(wrong ? 0xffff : ~0u, x[T], 31);
        __syncthreads(); x[T ^ 32] = y;""",
        "ILLEGAL_INSTRUCTION",
        "not in the mask",
    ),
    "a_read_past_a_buffer": (
        "int y = x[T + wrong]; __syncthreads(); x[63 - T] = y;",
        "ILLEGAL_ADDRESS",
        "out of bounds",
    ),
    "a_write_before_a_buffer": (
        "int y = x[T]; __syncthreads(); x[63 - T - wrong] = y;",
        "ILLEGAL_ADDRESS",
        "out of bounds",
    ),
    "a_write_past_shared_memory": (
        "shared[T + wrong] = x[T]; __syncthreads(); x[T] = shared[63 - T];",
        "ILLEGAL_ADDRESS",
        "4 bytes at 256 of 256",
    ),
    "a_copy_past_a_buffer": (
        """start_copy(shared + T, x + T + wrong); wait_for_copies();
        __syncthreads(); x[T] = shared[63 - T];""",
        "ILLEGAL_ADDRESS",
        "out of bounds",
    ),
    "an_index_past_an_array": (
        "int y[2]; y[1 + wrong] = x[T]; __syncthreads(); x[63 - T] = y[1];",
        "ILLEGAL_ADDRESS",
        "an index into an array",
    ),
    "a_vector_load_past_a_buffer": (
        """const auto y = *(Four*)(x + T / 4 * 4 + 4 * wrong);
        __syncthreads(); x[63 - T] = y.at[T % 4];""",
        "ILLEGAL_ADDRESS",
        "16 bytes at",
    ),
    "a_misaligned_vector_load": (
        """const auto y = *(Four*)(x + T / 4 * 4 + wrong);
        __syncthreads(); x[63 - T] = y.at[T % 4];""",
        "MISALIGNED_ADDRESS",
        "no multiple of 16",
    ),
    "a_misaligned_vector_store": (
        """if (T % 4 == 0) *(Four*)(shared + T + wrong) = {{x[T], x[T + 1], x[T + 2], x[T + 3]}};
        __syncthreads(); x[T] = shared[63 - T];""",
        "MISALIGNED_ADDRESS",
        "no multiple of 16",
    ),
    "a_misaligned_copy": (
        """if (T % 4 == 0) asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;"
                                        :: "r"(SHARED(shared + T)), "l"(x + T + wrong) : "memory");
        __syncthreads(); x[T] = shared[63 - T];""",
        "MISALIGNED_ADDRESS",
        "no multiple of 16",
    ),
    "a_division_by_zero": (
        "int y = x[T] / (1 - wrong); __syncthreads(); x[63 - T] = y;",
        "LAUNCH_FAILED",
        "division by zero",
    ),
    "a_shift_by_the_width": (
        "int y = x[T] << 32 * wrong; __syncthreads(); x[63 - T] = y;",
        "LAUNCH_FAILED",
        "a shift",
    ),
}
SOURCE += "".join(
    f'extern "C" __global__ void {name}(int* x, long long wrong) {{\n{body}\n}}\n'
    for name, (body, _, _) in KERNELS.items()
)


def reversed_by(name, wrong):
    x = np.arange(64, dtype=np.int32)
    run(SOURCE, x, int(wrong), name=name, threads=64, shared=256)
    return x.tolist()


@pytest.mark.parametrize("name", KERNELS)
def test_a_mistake_is_reported_and_the_right_kernel_runs(name):
    assert reversed_by(name, wrong=False) == list(range(63, -1, -1))
    with refused(*KERNELS[name][1:]):
        reversed_by(name, wrong=True)


def test_a_report_names_the_thread_and_the_line():
    source = 'extern "C" __global__ void kernel(int* x) {\n\n  x[threadIdx.x] = 0;\n}'
    with pytest.raises(CudaError):
        run(source, np.zeros(7, np.int32))
    assert re.fullmatch(r"block 0, thread 7: out of bounds.*\n    at .*\.cu:3\n", take_violations())


@pytest.mark.parametrize(
    "instruction,cause",
    [
        ("cp.async.wait_all;", "needs sm_80"),
        ("bar.sync 0, 32, 1;", "must have the sizes"),
        ("pmevent 1;", "does not define pmevent"),
    ],
)
def test_an_instruction_must_be_known_and_of_the_architecture(instruction, cause):
    source = f'extern "C" __global__ void kernel() {{ asm volatile("{instruction}"); }}'
    with refused("ILLEGAL_INSTRUCTION", cause):
        run(source, architecture="compute_75")


def test_an_operand_must_fit_its_constraint():
    source = '__global__ void kernel(short x) { asm("mov.b32 %0, 0;" : "=r"(x)); }'
    with refused("INVALID_IMAGE", "does not match its constraint"):
        create("cuModuleLoadData", image_of(source))
