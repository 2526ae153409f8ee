#include <google/protobuf/wrappers.pb.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu/available_cpus.h"
#include "engine/runtime/open_device.h"
#include "host/private_folder.h"
#include "host/secret_file.h"
#include "server/process/child_process.h"
#include "server/process/command_line.h"
#include "server/process/descriptors.h"
#include "server/process/signals.h"
#include "server/process/tls_files.h"
#include "server/worker/attachment.h"
#include "server/worker/trial_process.h"

ABSL_FLAG(std::string, daemon, "",
          "The daemon's HOST:PORT or unix:PATH. By default, this user's at 127.0.0.1:7411.");
ABSL_FLAG(std::vector<std::string>, trust_user, {},
          "Other users whose daemon on this machine may be used without TLS, or `any`.");
ABSL_FLAG(
    std::string, device, "cpu",
    "What runs programs: cpu, opencl or cuda, with :N or :FIRST..LAST, or a list of one kind.");
ABSL_FLAG(std::string, binary_cache, "",
          "A folder for what OpenCL builds. By default, $XDG_CACHE_HOME/uopd-worker.");
ABSL_FLAG(int, threads, 0, "Threads for a program. 0 means one for each available CPU.");
ABSL_FLAG(std::string, name, "", "Its name in `uop workers`. By default, the host's.");
ABSL_FLAG(uopd::ByteSize, memory_limit, {}, "Most memory in buffers. 0 means all the device has.");
ABSL_FLAG(std::string, token_file, "", "A file that holds a token with the worker role.");
ABSL_FLAG(std::string, tls_ca, "", "The authority that signed the daemon's certificate (PEM).");
ABSL_FLAG(std::string, tls_cert, "", "This worker's certificate, for mutual TLS (PEM).");
ABSL_FLAG(std::string, tls_key, "", "The key of --tls_cert (PEM).");
ABSL_FLAG(std::string, tls_server_name, "", "The name in the daemon's certificate, if another.");

namespace uopd {
namespace {

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return name;
}

// The machine's, or the container's limit if that is less.
uint64_t AvailableMemory() {
  uint64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (uint64_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

// Empty if there is nowhere to put it.
std::string BinaryCacheFolder() {
  if (std::string folder = absl::GetFlag(FLAGS_binary_cache); !folder.empty()) return folder;
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches == '/') return absl::StrCat(caches, "/uopd-worker");
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? absl::StrCat(home, "/.cache/uopd-worker") : "";
}

// As every string in a message must be.
bool IsUtf8(const std::string& text) {
  google::protobuf::StringValue message;
  message.set_value(text);
  return message.ParseFromString(message.SerializeAsString());
}

absl::Status ReadDaemonFlags(Attachment::Options& options) {
  const std::string given = absl::GetFlag(FLAGS_daemon);
  // A daemon gives its local workers fd:N.
  absl::string_view number = given;
  if (int socket = 0; absl::ConsumePrefix(&number, "fd:") && absl::SimpleAtoi(number, &socket)) {
    CloseInheritedDescriptors(socket);
    options.inherited_socket = socket;
    return absl::OkStatus();
  }
  options.trust = {!given.empty(), absl::GetFlag(FLAGS_trust_user), "--trust_user"};
  UOPD_ASSIGN_OR_RETURN(options.daemon,
                        DaemonAddress::Parse(given.empty() ? DaemonAddress::kDefault : given));
  return absl::OkStatus();
}

absl::StatusOr<Attachment::Options> OptionsFromFlags() {
  Attachment::Options options = {
      .name = absl::GetFlag(FLAGS_name),
      .device = absl::GetFlag(FLAGS_device),
      .threads = absl::GetFlag(FLAGS_threads),
      .memory_limit = static_cast<uint64_t>(absl::GetFlag(FLAGS_memory_limit).bytes),
      .tls_server_name = absl::GetFlag(FLAGS_tls_server_name),
  };
  UOPD_RETURN_IF_ERROR(ReadDaemonFlags(options));
  if (options.threads < 0) return absl::InvalidArgumentError("--threads must be 0 or more");
  if (options.threads == 0) options.threads = AvailableCpus();
  if (options.name.empty()) options.name = HostName();
  if (!IsUtf8(options.name)) return absl::InvalidArgumentError("--name must be UTF-8 text");
  UOPD_ASSIGN_OR_RETURN(options.token, ReadTokenFile(absl::GetFlag(FLAGS_token_file)));
  UOPD_ASSIGN_OR_RETURN(options.tls_ca, ReadCertificates(absl::GetFlag(FLAGS_tls_ca)));
  UOPD_ASSIGN_OR_RETURN(options.tls_identity, ReadTlsIdentity(absl::GetFlag(FLAGS_tls_cert),
                                                              absl::GetFlag(FLAGS_tls_key)));
  if (!options.token.empty() && !options.uses_tls() && !options.daemon.is_unix()) {
    return absl::InvalidArgumentError(absl::StrCat("the token would go to ", options.daemon.text(),
                                                   " in plain text; give --tls_ca"));
  }
  return options;
}

void Main(int argc, char** argv) {
  ServeTrialsIfAsked(argc, argv);
  HoldSignals();
  prctl(PR_SET_NAME, "uopd-worker");
  ParseCommandLine(argc, argv, "uopd-worker holds buffers and runs programs for a uopd daemon.",
                   __FILE__);
  absl::StatusOr<Attachment::Options> options = OptionsFromFlags();
  if (!options.ok()) ExitWithError(kExitBadFlags, options.status().message());
  options->restart_process = [argv] {
    CloseDescriptorsOnExec(STDERR_FILENO);
    execv(kThisProgram, argv);
  };

  const std::string binary_cache = BinaryCacheFolder();
  if (!binary_cache.empty() && UsesBinaryCache(options->device)) {
    if (const absl::Status status = MakePrivateFolder(binary_cache); !status.ok()) {
      ExitWithError(1, status.message());
    }
  }
  const absl::StatusOr<std::unique_ptr<Device>> device = OpenDevice(
      options->device,
      {.threads = options->threads, .binary_cache = binary_cache, .interruptible = true});
  if (!device.ok()) {
    ExitWithError(absl::IsInvalidArgument(device.status()) ? kExitBadFlags : 1,
                  device.status().message());
  }
  if (options->memory_limit == 0) options->memory_limit = (*device)->memory_bytes();
  if (options->memory_limit == 0) options->memory_limit = AvailableMemory();
  Attachment attachment(*std::move(options), **device);
  std::thread([&attachment] {
    for (int signal = 0; signal == 0 || signal == SIGHUP;) signal = AwaitSignal(absl::Hours(1));
    attachment.Drain();
    std::_Exit(0);
  }).detach();
  if (const absl::Status status = attachment.Serve(); !status.ok()) {
    ExitWithError(1, status.message());
  }
  std::_Exit(0);
}

}  // namespace
}  // namespace uopd

int main(int argc, char** argv) { uopd::Main(argc, argv); }
