// The C interface of libuopd_runtime.so, which runs compiled programs on the caller's own memory.
//
// Every function is thread-safe and keeps working in the child of a fork. One that returns an int
// returns 0 or a gRPC status code; uopd_last_error then has the cause. Strings belong to the
// library, and those that describe a program last until it is freed.

#ifndef UOPD_CLIENT_PYTHON_NATIVE_UOPD_RUNTIME_H_
#define UOPD_CLIENT_PYTHON_NATIVE_UOPD_RUNTIME_H_

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): this is C.

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming)

struct uopd_allocation;
struct uopd_device;
struct uopd_program;

struct uopd_parameter {
  int64_t bytes;  // 0 for an unused position, which accepts any buffer.
  const char* dtype;
  int32_t read;
  int32_t written;
  int32_t alias_group;
};

struct uopd_variable {
  int64_t min;
  int64_t max;
};

struct uopd_launch {
  const char* kernel_name;
  int64_t kernel;  // Launches of one kernel have the same number.
  int64_t tasks;
  int64_t flops;
  int64_t bytes_accessed;
};

struct uopd_description {
  const char* target;
  int64_t arena_bytes;
  int64_t parameter_count;
  const struct uopd_parameter* parameters;
  int64_t variable_count;
  const struct uopd_variable* variables;
  int64_t launch_count;
  const struct uopd_launch* launches;
};

// Changes whenever a declaration that the Python package uses does.
int32_t uopd_abi_version(void);

// The message of this thread's latest failure.
const char* uopd_last_error(void);

// The name of the best target for this CPU.
const char* uopd_host_target(void);

// Programs loaded from now on use `threads` threads; 0, the default, means every available CPU.
void uopd_set_threads(int32_t threads);

// Programs loaded from now on borrow their threads from `parallel`, once for each run that needs
// any; null, the default, means the library's own. It has the signature and the behaviour of
// libgomp's GOMP_parallel, and may bring fewer threads than it is asked for.
void uopd_set_thread_team(void (*parallel)(void (*member)(void*), void* data, unsigned threads,
                                           unsigned flags));

// `bytes` is a serialized program, and is not needed afterwards.
int uopd_load(const void* bytes, int64_t size, struct uopd_program** program);

// Decodes a program for any target without loading it. It can be described, but not run.
int uopd_inspect(const void* bytes, int64_t size, struct uopd_program** program);

const struct uopd_description* uopd_describe(const struct uopd_program* program);

// What a run with these variables needs for its intermediates: at most the description's
// arena_bytes. The array has an entry for each of the program's variables. -1 for a null pointer,
// or if memory runs out.
int64_t uopd_arena_bytes(const struct uopd_program* program, const int64_t* variables);

// The 32 bytes of the key of a launch's `kernel`. Null if there is no such kernel.
const uint8_t* uopd_kernel_key(const struct uopd_program* program, int64_t kernel);

// `buffers` and `sizes` (in bytes) have `buffer_count` entries. `launch_nanoseconds` is null, or
// has room for the time of each launch.
int uopd_run(const struct uopd_program* program, void* const* buffers, const int64_t* sizes,
             int64_t buffer_count, const int64_t* variables, int64_t variable_count,
             int64_t* launch_nanoseconds);

// uopd_run for a framework's own tensors. The arrays have an entry for each of the program's
// parameters and variables. The caller promises that, with these variables, the graph uses nothing
// past a buffer's first `extents` bytes. The rest is never written, and need exist only if the
// graph reads the buffer and does not shrink it as docs/ir.md describes. On CUDA the program is
// queued on `stream` and not waited for, and `arena` is device memory on a 64-byte boundary. It
// needs uopd_arena_bytes, and the bytes of each buffer that is not on a 16-byte boundary,
// rounded up to 256. Other devices ignore the arena and the stream.
int uopd_submit(const struct uopd_program* program, void* const* buffers, const int64_t* extents,
                const int64_t* variables, void* arena, int64_t arena_bytes, void* stream);

// From now on, `begin` and `end` are called around each launch of the CPU programs that this thread
// runs, on this thread. Nulls end that. They have the signatures of PyTorch's
// aoti_record_function_start and aoti_record_function_end. A launch's name is "uopd_" and its
// kernel's, as on CUDA, and it has no keywords or inputs.
void uopd_record_launches(int32_t (*begin)(const char* name, void* keywords, const void* inputs,
                                           uint64_t input_count, void** event),
                          int32_t (*end)(void* event));

// A line for each kernel that has been found to run generated code in place of its library call,
// with the reason. Each is returned once. The text lasts until this thread's next call of the
// function.
const char* uopd_take_fallbacks(const struct uopd_program* program);

// Accepts null. No run of the program may be in progress.
void uopd_free(struct uopd_program* program);

// `name` is "cpu", "opencl[:N]" or "cuda[:N]", or a group such as "cuda:0..3". `binary_cache` is
// null, or a folder for what OpenCL builds. A GPU does not survive a fork. A device's programs and
// allocations may outlive it.
int uopd_open_device(const char* name, const char* binary_cache, struct uopd_device** device);
const char* uopd_device_target(const struct uopd_device* device);
// The name that tuned kernels are kept under; for a null `device`, this CPU's. It lasts until this
// thread's next call of the function.
const char* uopd_device_model(const struct uopd_device* device);
void uopd_close_device(struct uopd_device* device);

// uopd_load, for a program that runs on `device` and on its allocations.
int uopd_load_on(struct uopd_device* device, const void* bytes, int64_t size,
                 struct uopd_program** program);

// Zeroed device memory. Its address, plus any offset, is for uopd_run and is not the host's.
// `device` picks a member of a group, modulo its size; a single device ignores it.
int uopd_allocate_on(struct uopd_device* group, uint32_t device, int64_t size,
                     struct uopd_allocation** allocation);
void* uopd_address(const struct uopd_allocation* allocation);
int uopd_write(struct uopd_allocation* allocation, int64_t offset, const void* bytes, int64_t size);
int uopd_read(const struct uopd_allocation* allocation, int64_t offset, void* bytes, int64_t size);
void uopd_release(struct uopd_allocation* allocation);

// NOLINTEND(readability-identifier-naming)

#ifdef __cplusplus
}
#endif

#endif  // UOPD_CLIENT_PYTHON_NATIVE_UOPD_RUNTIME_H_
