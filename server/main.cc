#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <iostream>

#include "absl/flags/flag.h"
#include "absl/strings/str_cat.h"
#include "cache/redis_tls.h"
#include "engine/backends/cuda/nvrtc.h"
#include "engine/fingerprint.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu/available_cpus.h"
#include "engine/runtime/cpu/host.h"
#include "host/daemon_address.h"
#include "host/secret_file.h"
#include "server/compile/compile_step.h"
#include "server/daemon.h"
#include "server/process/command_line.h"
#include "server/process/descriptors.h"
#include "server/process/signals.h"

using uopd::ByteSize;
using uopd::Period;

ABSL_FLAG(bool, version, false,
          "Print the compiler's fingerprint and the cache's format, and exit.");

ABSL_FLAG(std::string, listen, uopd::DaemonAddress::kDefault,
          "HOST:PORT or unix:PATH. Port 0 picks a free one.");
ABSL_FLAG(std::string, address_file, "", "A file that gets the address once the daemon serves.");
ABSL_FLAG(std::string, metrics_listen, "", "HOST:PORT for /metrics and the status page.");
ABSL_FLAG(bool, public_status_page, false, "Show the status page to all who can reach its port.");
ABSL_FLAG(std::string, health_listen, "", "HOST:PORT for the gRPC health service without TLS.");
ABSL_FLAG(Period, idle_timeout, {}, "Exit after this long with no call and no session. 0: never.");
ABSL_FLAG(Period, drain_timeout, {absl::Seconds(25)},
          "How long SIGTERM waits for calls in flight.");

ABSL_FLAG(std::string, cache_dir, "", "The cache's folder. By default, $XDG_CACHE_HOME/uopd.");
ABSL_FLAG(ByteSize, cache_size, {int64_t{10} << 30}, "The bound on that folder.");
ABSL_FLAG(ByteSize, memory_cache_size, {128 << 20}, "The bound on entries kept in memory.");
ABSL_FLAG(
    std::string, shared_cache, "",
    "The cluster's tier: redis://[USER@]HOSTS[/DB], redis+sentinel://[USER@]HOSTS/NAME[/DB] or "
    "redis+cluster://[USER@]HOSTS. HOSTS is a list of HOST[:PORT]. For TLS, write rediss.");
ABSL_FLAG(std::string, shared_cache_password_file, "", "A file that holds its password.");
ABSL_FLAG(std::string, shared_cache_sentinel_password_file, "", "The same for its Sentinels.");
ABSL_FLAG(std::string, shared_cache_ca, "", "Its authority (PEM). By default, the system's.");
ABSL_FLAG(std::string, shared_cache_cert, "", "A certificate chain to show it (PEM).");
ABSL_FLAG(std::string, shared_cache_key, "", "The key of --shared_cache_cert (PEM).");
ABSL_FLAG(Period, shared_cache_timeout, {absl::Seconds(1)}, "Serve alone if it is silent so long.");
ABSL_FLAG(Period, shared_cache_lease, {absl::Seconds(5)}, "How long a dead daemon's lease lasts.");
ABSL_FLAG(std::string, cluster_secret_file, "",
          "A file with the secret that signs shared entries.");

ABSL_FLAG(std::string, tls_cert, "", "The daemon's certificate chain (PEM).");
ABSL_FLAG(std::string, tls_key, "", "The key of --tls_cert (PEM).");
ABSL_FLAG(std::string, tls_client_ca, "",
          "Require peers' certificates, from this authority (PEM).");
ABSL_FLAG(std::string, token_file, "", "Lines of `client|worker|admin TOKEN`. SIGHUP rereads it.");
ABSL_FLAG(std::string, other_users, "",
          "Without credentials, the roles of every caller but this user: none, client, or with "
          "--insecure all. By default none, or all for an address beyond loopback.");
ABSL_FLAG(bool, insecure, false,
          "Allow an address beyond loopback without TLS and credentials, a shared tier without a "
          "secret, and a cache folder inside one that others can write.");
ABSL_FLAG(bool, allow_custom_code, false,
          "Accept Custom, Customi and Getaddr, which are unchecked.");

ABSL_FLAG(int, compile_jobs, 0, "Compiler processes. 0 means one for each available CPU.");
ABSL_FLAG(Period, compile_timeout, {absl::Minutes(2)}, "Most time to plan, or compile one kernel.");
ABSL_FLAG(ByteSize, compile_memory, {int64_t{4} << 30}, "Most memory for the same.");
ABSL_FLAG(std::string, nvrtc_dir, "", "A folder to search first for NVRTC, and one level down.");
ABSL_FLAG(bool, trace_rules, false, "Log each rewrite rule as it fires.");
ABSL_FLAG(bool, verify, false,
          "Check the compiler's work after every stage, which slows compiles.");
ABSL_FLAG(int, max_queued_compiles, 256, "Most distinct programs being compiled or waiting.");
ABSL_FLAG(ByteSize, max_message_bytes, {256 << 20}, "The largest request.");
ABSL_FLAG(int, max_nodes, 2'000'000, "Most nodes in a graph.");
ABSL_FLAG(int, max_rank, 32, "Most dimensions of a tensor.");
ABSL_FLAG(ByteSize, max_tensor_bytes, {int64_t{1} << 40}, "The largest buffer.");

ABSL_FLAG(std::string, tune, "off",
          "`idle` searches for faster kernels whenever a worker is free.");
ABSL_FLAG(int, local_workers, 1, "CPU workers to run as child processes.");
ABSL_FLAG(int, max_sessions, 100'000, "Most sessions that are open at once.");
ABSL_FLAG(int, max_session_buffers, 100'000, "Most buffers that one session holds on a worker.");
ABSL_FLAG(Period, execute_timeout, {absl::Minutes(10)}, "Most time for a program on a worker.");
ABSL_FLAG(Period, worker_timeout, {absl::Seconds(15)}, "Drop a worker that is silent so long.");
ABSL_FLAG(Period, client_timeout, {absl::Minutes(2)}, "Drop a connection that answers no ping.");

namespace uopd {
namespace {

constexpr int kExitInUse = 3;
constexpr int kMaxProcesses = 4096;
constexpr size_t kShortestSecret = 16;

absl::Status CheckRanges() {
  const auto must = [](absl::string_view name, absl::string_view be) {
    return absl::InvalidArgumentError(absl::StrCat("--", name, " must be ", be));
  };
  if (const std::string tune = absl::GetFlag(FLAGS_tune); tune != "off" && tune != "idle") {
    return must(FLAGS_tune.Name(), "off or idle");
  }
  for (const auto* flag : {&FLAGS_compile_jobs, &FLAGS_local_workers}) {
    if (const int count = absl::GetFlag(*flag); count < 0 || count > kMaxProcesses) {
      return must(flag->Name(), absl::StrCat("from 0 to ", kMaxProcesses));
    }
  }
  for (const auto* flag : {&FLAGS_max_queued_compiles, &FLAGS_max_nodes, &FLAGS_max_rank,
                           &FLAGS_max_sessions, &FLAGS_max_session_buffers}) {
    if (absl::GetFlag(*flag) < 1) return must(flag->Name(), "1 or more");
  }
  for (const auto* flag :
       {&FLAGS_shared_cache_timeout, &FLAGS_shared_cache_lease, &FLAGS_compile_timeout,
        &FLAGS_execute_timeout, &FLAGS_worker_timeout, &FLAGS_client_timeout}) {
    const absl::Duration time = absl::GetFlag(*flag).duration;
    if (time < absl::Milliseconds(10) || time > absl::Hours(24 * 365)) {
      return must(flag->Name(), "from 10ms to a year");
    }
  }
  for (const auto* flag : {&FLAGS_cache_size, &FLAGS_compile_memory, &FLAGS_max_message_bytes}) {
    if (absl::GetFlag(*flag).bytes < 1 << 20) return must(flag->Name(), "1M or more");
  }
  if (absl::GetFlag(FLAGS_max_message_bytes).bytes > INT_MAX) {
    return must(FLAGS_max_message_bytes.Name(), "under 2G");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<ListenAddress>> OptionalPort(const absl::Flag<std::string>& flag) {
  if (absl::GetFlag(flag).empty()) return std::nullopt;
  UOPD_ASSIGN_OR_RETURN(ListenAddress address, ListenAddress::Parse(absl::GetFlag(flag)));
  if (!address.is_unix()) return address;
  return absl::InvalidArgumentError(absl::StrCat("--", flag.Name(), " must be HOST:PORT"));
}

absl::StatusOr<OtherUsers> ReadOtherUsers(const ListenAddress& listen) {
  std::string roles = absl::GetFlag(FLAGS_other_users);
  if (roles.empty()) roles = listen.is_local() ? "none" : "all";
  if (roles == "none") return OtherUsers::kNothing;
  if (roles == "client") return OtherUsers::kClient;
  if (roles == "all" && absl::GetFlag(FLAGS_insecure)) return OtherUsers::kEverything;
  return absl::InvalidArgumentError("--other_users must be none, client or, with --insecure, all");
}

absl::Status ReadListenFlags(DaemonOptions& options) {
  UOPD_ASSIGN_OR_RETURN(options.listen, ListenAddress::Parse(absl::GetFlag(FLAGS_listen)));
  UOPD_ASSIGN_OR_RETURN(options.metrics_listen, OptionalPort(FLAGS_metrics_listen));
  UOPD_ASSIGN_OR_RETURN(options.health_listen, OptionalPort(FLAGS_health_listen));
  options.address_file = absl::GetFlag(FLAGS_address_file);
  options.public_status_page = absl::GetFlag(FLAGS_public_status_page);
  options.token_file = absl::GetFlag(FLAGS_token_file);

  Listener::Options& listener = options.listener;
  listener.max_message_bytes = static_cast<int>(absl::GetFlag(FLAGS_max_message_bytes).bytes);
  listener.peer_timeout = absl::GetFlag(FLAGS_client_timeout).duration;
  UOPD_ASSIGN_OR_RETURN(
      listener.tls, ReadTlsIdentity(absl::GetFlag(FLAGS_tls_cert), absl::GetFlag(FLAGS_tls_key)));
  UOPD_ASSIGN_OR_RETURN(listener.tls_client_ca,
                        ReadCertificates(absl::GetFlag(FLAGS_tls_client_ca)));
  const bool has_tls = !listener.tls.key.empty();
  if (!has_tls && !listener.tls_client_ca.empty()) {
    return absl::InvalidArgumentError("--tls_client_ca needs --tls_cert and --tls_key");
  }
  const bool has_credentials = !options.token_file.empty() || !listener.tls_client_ca.empty();
  if (!options.listen.is_local() && !(has_tls && has_credentials) &&
      !absl::GetFlag(FLAGS_insecure)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "other machines can reach ", options.listen.ToString(),
        ", and clients run what the daemon sends: give --tls_cert and --tls_key, with --token_file "
        "or --tls_client_ca; or --insecure on a network that you trust"));
  }
  if (!has_credentials) {
    UOPD_ASSIGN_OR_RETURN(options.other_users, ReadOtherUsers(options.listen));
  }
  if (has_credentials || options.other_users != OtherUsers::kNothing)
    options.listen.OpenToOtherUsers();
  return absl::OkStatus();
}

absl::StatusOr<std::string> CacheDir() {
  if (std::string given = absl::GetFlag(FLAGS_cache_dir); !given.empty()) return given;
  if (const char* xdg = std::getenv("XDG_CACHE_HOME"); xdg != nullptr && xdg[0] == '/') {
    return absl::StrCat(xdg, "/uopd");
  }
  if (const char* home = std::getenv("HOME"); home != nullptr && home[0] != '\0') {
    return absl::StrCat(home, "/.cache/uopd");
  }
  return absl::InvalidArgumentError("neither XDG_CACHE_HOME nor HOME is set; give --cache_dir");
}

absl::StatusOr<RedisOptions> ReadRedisFlags() {
  RedisOptions redis = {.timeout = absl::GetFlag(FLAGS_shared_cache_timeout).duration};
  UOPD_ASSIGN_OR_RETURN(redis.address, RedisAddress::Parse(absl::GetFlag(FLAGS_shared_cache)));
  UOPD_ASSIGN_OR_RETURN(redis.password,
                        ReadSecretFile(absl::GetFlag(FLAGS_shared_cache_password_file)));
  UOPD_ASSIGN_OR_RETURN(redis.sentinel_password,
                        ReadSecretFile(absl::GetFlag(FLAGS_shared_cache_sentinel_password_file)));
  const std::string ca = absl::GetFlag(FLAGS_shared_cache_ca);
  const std::string cert = absl::GetFlag(FLAGS_shared_cache_cert);
  const std::string key = absl::GetFlag(FLAGS_shared_cache_key);
  if (cert.empty() != key.empty()) {
    return absl::InvalidArgumentError("give --shared_cache_cert and --shared_cache_key together");
  }
  if (!redis.address.has_tls) {
    if (ca.empty() && cert.empty()) return redis;
    return absl::InvalidArgumentError(
        "--shared_cache_ca and --shared_cache_cert need a URL that starts with rediss");
  }
  UOPD_ASSIGN_OR_RETURN(const std::string authorities, ReadCertificates(ca));
  UOPD_ASSIGN_OR_RETURN(const TlsIdentity identity, ReadTlsIdentity(cert, key));
  UOPD_ASSIGN_OR_RETURN(
      redis.tls,
      RedisTls::Create(redis.address, {authorities, identity.certificates, identity.key}));
  return redis;
}

absl::Status ReadCacheFlags(DaemonOptions& options) {
  UOPD_ASSIGN_OR_RETURN(options.cache_dir, CacheDir());
  options.cache_dir_rules.check_parents = !absl::GetFlag(FLAGS_insecure);
  options.cache_bytes = absl::GetFlag(FLAGS_cache_size).bytes;
  options.memory_cache_bytes =
      std::min(options.cache_bytes, absl::GetFlag(FLAGS_memory_cache_size).bytes);
  if (absl::GetFlag(FLAGS_shared_cache).empty()) return absl::OkStatus();

  SharedTier::Options& shared = options.shared_cache.emplace(SharedTier::Options());
  UOPD_ASSIGN_OR_RETURN(shared.redis, ReadRedisFlags());
  UOPD_ASSIGN_OR_RETURN(shared.secret, ReadSecretFile(absl::GetFlag(FLAGS_cluster_secret_file)));
  if (shared.secret.empty() && !absl::GetFlag(FLAGS_insecure)) {
    return absl::InvalidArgumentError(
        "whoever can write to --shared_cache could run code in every job: give "
        "--cluster_secret_file, or --insecure if you trust them all");
  }
  if (!shared.secret.empty() && shared.secret.size() < kShortestSecret) {
    return absl::InvalidArgumentError(
        absl::StrCat("the cluster secret needs at least ", kShortestSecret, " characters"));
  }
  shared.lease = absl::GetFlag(FLAGS_shared_cache_lease).duration;
  return absl::OkStatus();
}

absl::StatusOr<DaemonOptions> OptionsFromFlags() {
  UOPD_RETURN_IF_ERROR(CheckRanges());
  const int jobs = absl::GetFlag(FLAGS_compile_jobs);
  const int64_t max_tensor_bytes = absl::GetFlag(FLAGS_max_tensor_bytes).bytes;
  DaemonOptions options = {
      .compilers = {.processes = jobs > 0 ? jobs : AvailableCpus(),
                    .step_timeout = absl::GetFlag(FLAGS_compile_timeout).duration,
                    .step_bytes = absl::GetFlag(FLAGS_compile_memory).bytes,
                    .trace_rules = absl::GetFlag(FLAGS_trace_rules),
                    .verify = absl::GetFlag(FLAGS_verify),
                    .nvrtc_dir = absl::GetFlag(FLAGS_nvrtc_dir)},
      .programs = {.limits = {.nodes = absl::GetFlag(FLAGS_max_nodes),
                              .rank = absl::GetFlag(FLAGS_max_rank),
                              .buffer_bytes = max_tensor_bytes,
                              .allow_custom_code = absl::GetFlag(FLAGS_allow_custom_code)},
                   .max_queued_compiles = absl::GetFlag(FLAGS_max_queued_compiles)},
      .dispatcher = {.local_workers = absl::GetFlag(FLAGS_local_workers),
                     .worker_timeout = absl::GetFlag(FLAGS_worker_timeout).duration,
                     .execute_timeout = absl::GetFlag(FLAGS_execute_timeout).duration,
                     .max_sessions = absl::GetFlag(FLAGS_max_sessions),
                     .max_session_buffers = absl::GetFlag(FLAGS_max_session_buffers),
                     .max_buffer_bytes = max_tensor_bytes},
      .idle_timeout = absl::GetFlag(FLAGS_idle_timeout).duration,
      .drain_timeout = absl::GetFlag(FLAGS_drain_timeout).duration,
  };
  UOPD_RETURN_IF_ERROR(ReadListenFlags(options));
  UOPD_RETURN_IF_ERROR(ReadCacheFlags(options));
  options.programs.ledger_path = options.cache_dir + "/ledger";
  options.programs.device_model = CpuName();
  options.tune_when_idle = absl::GetFlag(FLAGS_tune) == "idle";
  return options;
}

void PrepareForManyClients() {
  if (rlimit files; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // There is a thread for each call, and each of malloc's arenas keeps what it once needed.
  mallopt(M_ARENA_MAX, std::min(2 * AvailableCpus(), 16));
}

void Main(int argc, char** argv) {
  if (argc >= 3 && absl::string_view(argv[1]) == kCompilerProcessFlag) {
    SearchForNvrtcIn(argv[2]);
    const auto has = [&](absl::string_view flag) {
      return std::count(argv, argv + argc, flag) > 0;
    };
    RunCompilerProcess(has(kTraceRulesFlag), has(kVerifyFlag));
  }
  // A child that is still starting must not hold a lock that this daemon was given, such as the
  // per-user cache's: the next daemon would find it taken.
  CloseDescriptorsOnExec(STDERR_FILENO);
  HoldSignals();
  ParseCommandLine(argc, argv, "uopd compiles tensor graphs, once for everyone who asks.",
                   __FILE__);
  if (absl::GetFlag(FLAGS_version)) {
    std::cout << "compiler " << CompilerFingerprint() << "\ncache format " << kCacheFormat << '\n';
    return;
  }
  const absl::StatusOr<DaemonOptions> options = OptionsFromFlags();
  if (!options.ok()) ExitWithError(kExitBadFlags, options.status().message());
  SearchForNvrtcIn(options->compilers.nvrtc_dir);
  PrepareForManyClients();
  // No other user may write the cache's files, whatever mask was inherited.
  umask(umask(0) | S_IWGRP | S_IWOTH);
  if (const absl::Status status = RunDaemon(*options); !status.ok()) {
    ExitWithError(absl::IsAlreadyExists(status) ? kExitInUse : 1, status.message());
  }
}

}  // namespace
}  // namespace uopd

int main(int argc, char** argv) { uopd::Main(argc, argv); }
