#include "tests/cuda/compile/host_module.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/cuda/compile/translate.h"

namespace uopd::emulator {
namespace {

using absl::StrCat;
using Words = std::vector<std::string>;

constexpr char kPrelude[] =
#include "tests/cuda/prelude_text.inc"
    ;

// Unoptimized code compiles fastest, and makes every access that the source has.
constexpr char kFlags[] =
    "-c -xc++ -std=c++17 -O0 -w -nostdinc -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti "
    "-ffp-contract=off -gline-tables-only -gdwarf-4 -fno-sanitize-recover=all "
    "-fsanitize=alignment,array-bounds,integer-divide-by-zero,shift-exponent ";
// ThreadSanitizer's instrumentation calls a function before each access. Its runtime is not used.
constexpr char kReportAccesses[] =
    "-fsanitize=thread -fno-sanitize-thread-func-entry-exit -mllvm "
    "-tsan-instrument-read-before-write";
constexpr char kSanitize[] =
    "-fsanitize=address -fsanitize-address-use-after-return=never "
    "-fno-sanitize-address-use-after-scope -fsanitize-address-outline-instrumentation";

// Returns what the command printed, which is also the message of an error.
absl::StatusOr<std::string> Run(Words command) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::vector<char*> environment;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (absl::StartsWith(*variable, "PATH=")) environment.push_back(*variable);
  }
  environment.push_back(nullptr);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  char piece[4096];
  while (const ssize_t size = TEMP_FAILURE_RETRY(read(ends[0], piece, sizeof piece))) {
    if (size < 0) break;
    output.append(piece, size);
  }
  close(ends[0]);
  if (error != 0) return absl::ErrnoToStatus(error, command[0]);
  int status = 1;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  if (status == 0) return output;
  return absl::InvalidArgumentError(StrCat(command[0], " failed: ", output.substr(0, 4000)));
}

absl::Status Write(const std::string& path, absl::string_view text) {
  FILE* file = std::fopen(path.c_str(), "we");
  if (file == nullptr) return absl::ErrnoToStatus(errno, path);
  const bool is_whole = std::fwrite(text.data(), 1, text.size(), file) == text.size();
  return std::fclose(file) == 0 && is_whole ? absl::OkStatus() : absl::ErrnoToStatus(errno, path);
}

// Leaves STEM.so, and STEM.cu for messages to refer to. Other processes may be doing the same.
absl::Status Build(const std::string& stem, absl::string_view source, absl::string_view translated,
                   const std::string& flags) {
  const std::string scratch = StrCat(stem, ".", getpid());
  Words compile = absl::StrSplit("clang++-19 " + flags, ' ');
  compile.insert(compile.end(), {scratch + ".cc", "-o", scratch + ".o"});
  Dl_info emulator;
  dladdr(kPrelude, &emulator);

  absl::Status status = Write(stem + ".cu", source);
  status.Update(
      Write(scratch + ".cc", StrCat(kPrelude, "\n#line 1 \"", stem, ".cu\"\n", translated)));
  if (status.ok()) status = Run(compile).status();
  if (status.ok()) {
    status = Run({"ld.gold", "-shared", "--eh-frame-hdr", scratch + ".o", emulator.dli_fname, "-o",
                  scratch + ".so"})
                 .status();
  }
  if (status.ok() && std::rename((scratch + ".so").c_str(), (stem + ".so").c_str()) != 0)
    status = absl::ErrnoToStatus(errno, stem);
  for (const char* ending : {".cc", ".o"}) std::remove((scratch + ending).c_str());
  return status;
}

std::string CacheFolder() {
  const char* folder = std::getenv("CUDA_EMULATOR_CACHE");
  if (folder == nullptr) folder = std::getenv("TEST_TMPDIR");  // Bazel's.
  return folder != nullptr ? folder : "";
}

}  // namespace

absl::StatusOr<std::shared_ptr<HostModule>> HostModule::Load(absl::string_view source, int sm) {
  if (CacheFolder().empty()) return absl::FailedPreconditionError("CUDA_EMULATOR_CACHE is not set");
  const absl::StatusOr<std::string> translated = TranslateForHost(source);
  if (!translated.ok()) return translated.status();
  std::string flags =
      StrCat(kFlags, dlsym(RTLD_DEFAULT, "__asan_init") != nullptr ? kSanitize : kReportAccesses);
  // Other source is the same for every architecture, and is compiled once.
  if (absl::StrContains(source, "__CUDA_ARCH__")) flags += StrCat(" -D__CUDA_ARCH__=", 10 * sm);

  const std::string inputs = StrCat(flags, kPrelude, *translated);
  const XXH128_hash_t hash = XXH3_128bits(inputs.data(), inputs.size());
  const std::string stem = StrCat(CacheFolder(), "/", absl::Hex(hash.high64, absl::kZeroPad16),
                                  absl::Hex(hash.low64, absl::kZeroPad16));
  const std::string path = stem + ".so";
  if (access(path.c_str(), R_OK) != 0) {
    if (absl::Status built = Build(stem, source, *translated, flags); !built.ok()) return built;
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return absl::InvalidArgumentError(dlerror());
  return std::make_shared<HostModule>(library);
}

HostModule::~HostModule() { dlclose(library_); }

const Entry* HostModule::Find(const std::string& name) const {
  return static_cast<const Entry*>(dlsym(library_, ("emulator_entry_" + name).c_str()));
}

std::string SourceLines(void* const* return_addresses, int count) {
  Words command = {"addr2line", "-e", ""};
  for (int i = 0; i < count; ++i) {
    Dl_info found;
    if (dladdr(return_addresses[i], &found) == 0) continue;
    if (!absl::StartsWith(found.dli_fname, CacheFolder())) continue;
    command[2] = found.dli_fname;
    const auto offset =
        static_cast<char*>(return_addresses[i]) - static_cast<char*>(found.dli_fbase);
    command.push_back(StrCat(absl::Hex(offset - 1)));
  }
  if (command[2].empty()) return "";
  const std::string lines = Run(command).value_or("");
  std::string places;
  for (const absl::string_view line : absl::StrSplit(lines, '\n')) {
    if (absl::StrContains(line, ".cu:")) absl::StrAppend(&places, "\n    at ", line);
  }
  return places;
}

}  // namespace uopd::emulator
