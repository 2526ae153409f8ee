#include "server/compile/program_source.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cache/derived_key.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"
#include "server/compile/compile_step.h"

namespace uopd {
namespace {

constexpr int64_t kMemoBytes = 16 << 20;
constexpr size_t kLargeRequestBytes = 1 << 20;

int64_t MemoCost(const Blob& signature) { return 512 + std::ssize(*signature); }

}  // namespace

// All that an answer needs of a request, besides what the cache holds.
struct DecodedRequest {
  Key key;
  Blob signature;  // A serialized v1::Signature.
  Delivery delivery;
};

v1::Signature SignatureOf(const Program& program) {
  v1::Signature signature;
  signature.set_target(program.target.name);
  for (const Parameter& parameter : program.parameters) {
    v1::Signature::Parameter& out = *signature.add_parameters();
    out.set_bytes(parameter.bytes);
    out.set_dtype(parameter.dtype);
    out.set_read(parameter.read);
    out.set_written(parameter.written);
    out.set_alias_group(parameter.alias_group);
    out.set_device(parameter.device);
  }
  for (const Variable& variable : program.variables) {
    v1::Signature::Variable& out = *signature.add_variables();
    out.set_min(variable.min);
    out.set_max(variable.max);
  }
  signature.set_arena_bytes(program.arena_bytes);
  signature.set_kernels(static_cast<uint32_t>(program.kernels.size()));
  signature.set_launches(static_cast<uint32_t>(program.launches.size()));
  return signature;
}

ProgramSource::ProgramSource(const Options& options, Cache& cache, CompilerPool& compilers,
                             Metrics& metrics)
    : options_(options),
      cache_(cache),
      metrics_(metrics),
      builder_(cache, compilers, metrics),
      history_(options.ledger_path),
      winners_(cache),
      program_counts_("program", metrics),
      spare_parses_(compilers.processes()),
      decoded_(kMemoBytes),
      signatures_(kMemoBytes) {
  metrics.AddCounter("compile_errors", "Verified graphs that failed to compile.", errors_);
  metrics.AddCounter("queue_refusals", "Compiles refused for a full queue.", refusals_);
  metrics.AddGauge("compile_queue", "Programs that are being compiled, or wait to be.",
                   [this] { return queued_.load(); });
}

absl::StatusOr<Blob> ProgramSource::Signature(const Key& key, const Cached& program) {
  if (auto known = signatures_.Get(key)) return *std::move(known);
  const absl::StatusOr<Program> parsed = DeserializeProgram(*program.payload);
  if (!parsed.ok()) {
    return absl::FailedPreconditionError(absl::StrCat("this version cannot read program ",
                                                      key.Hex(), ": ", parsed.status().message()));
  }
  Blob signature = std::make_shared<const std::string>(SignatureOf(*parsed).SerializeAsString());
  signatures_.Put(key, signature, MemoCost(signature));
  return signature;
}

absl::StatusOr<GraphRequest> ProgramSource::Parse(absl::string_view bytes, GaveUp gave_up) {
  if (bytes.size() < kLargeRequestBytes) return GraphRequest::Parse(bytes, options_.limits);
  {
    const absl::MutexLock lock(&parse_mutex_);
    const auto any_spare = [this] { return spare_parses_ > 0; };
    while (!parse_mutex_.AwaitWithTimeout(absl::Condition(&any_spare), kGaveUpPoll)) {
      if (gave_up()) return GaveUpError();
    }
    --spare_parses_;
  }
  const absl::Cleanup release = [this] {
    const absl::MutexLock lock(&parse_mutex_);
    ++spare_parses_;
  };
  return GraphRequest::Parse(bytes, options_.limits);
}

absl::StatusOr<Cached> ProgramSource::Build(const GraphRequest& request, const Caller& caller,
                                            Timeline& timeline, v1::CompileResponse& details) {
  const auto build = [&]() -> absl::StatusOr<std::string> {
    const absl::Cleanup leave_queue = [this] { --queued_; };
    if (++queued_ > options_.max_queued_compiles) {
      ++refusals_;
      return absl::ResourceExhaustedError(
          absl::StrCat("the compile queue is full, with ", options_.max_queued_compiles,
                       " programs (--max_queued_compiles); try again shortly"));
    }
    const absl::Time start = absl::Now();
    absl::StatusOr<ProgramBuilder::Built> built = builder_.Build(
        request.graph(), request.options(), caller.connection, caller.gave_up, timeline);
    if (!built.ok()) {
      errors_ += !absl::IsCancelled(built.status());
      return built.status();
    }
    const absl::Duration time = absl::Now() - start;
    metrics_.Observe(Phase::kCompile, time);
    LOG(INFO) << "[" << caller.request_id << "] compiled " << request.key().Hex().substr(0, 16)
              << " for " << request.options().target.name << " in "
              << absl::ToInt64Milliseconds(time) << " ms: " << built->kernels_compiled << " of "
              << built->kernels << " kernels new";
    *details.mutable_miss() = history_.ExplainMiss(request, caller.request_id);
    details.set_kernels_compiled(built->kernels_compiled);
    return std::move(built->program);
  };
  return cache_.GetOrCompile(EntryKind::kProgram, request.key(), caller.gave_up, build);
}

std::optional<Resolution> ProgramSource::RecallResident(const Key& digest) {
  const auto request = decoded_.Get(digest);
  if (!request) return std::nullopt;
  const std::optional<Cached> program = cache_.FindInMemory(EntryKind::kProgram, (*request)->key);
  if (!program) return std::nullopt;
  return Resolution{*request, *program};
}

absl::StatusOr<Resolution> ProgramSource::Recall(const Key& digest) {
  const auto request = decoded_.Get(digest);
  if (!request) return absl::NotFoundError("no recent request has that digest");
  UOPD_ASSIGN_OR_RETURN(Cached program, FindProgram((*request)->key.bytes()));
  return Resolution{*request, std::move(program)};
}

absl::StatusOr<Resolution> ProgramSource::Decode(absl::string_view bytes, const Key& digest,
                                                 const Caller& caller,
                                                 v1::CompileResponse& details) {
  Timeline timeline;
  UOPD_ASSIGN_OR_RETURN(const GraphRequest request, Parse(bytes, caller.gave_up));
  metrics_.Observe(Phase::kDecode, absl::Now() - timeline.origin());
  timeline.Add("decode", timeline.origin());
  UOPD_ASSIGN_OR_RETURN(Cached program, Build(request, caller, timeline, details));
  UOPD_ASSIGN_OR_RETURN(const Blob unnamed, Signature(request.key(), program));
  if (program.origin == Origin::kCompiled) *details.mutable_spans() = timeline.Take();
  history_.Remember(request, bytes);

  v1::Signature signature;
  signature.ParseFromString(*unnamed);
  request.NameArguments(signature);
  const auto decoded = std::make_shared<const DecodedRequest>(
      request.key(), std::make_shared<const std::string>(signature.SerializeAsString()),
      request.delivery());
  decoded_.Put(digest, decoded, MemoCost(decoded->signature));
  return Resolution{decoded, std::move(program)};
}

absl::StatusOr<ServedProgram> ProgramSource::Serve(const Resolution& resolution, GaveUp gave_up,
                                                   v1::CompileResponse details) {
  const DecodedRequest& request = *resolution.request;
  const auto& [omit_program, pin, model] = request.delivery;
  UOPD_ASSIGN_OR_RETURN(
      const Variant variant,
      winners_.Select({request.key, resolution.program.payload},
                      model.empty() ? options_.device_model : model, pin, gave_up));
  history_.Touch(request.key, variant.key);
  program_counts_.Count(resolution.program.origin);
  details.set_key(std::string(variant.key.bytes()));
  details.set_origin(static_cast<v1::CompileResponse::Origin>(resolution.program.origin));
  return ServedProgram{omit_program ? nullptr : variant.program, request.signature,
                       std::move(details)};
}

absl::StatusOr<ServedProgram> ProgramSource::Compile(absl::string_view bytes,
                                                     const Caller& caller) {
  const Key digest = Sha256(bytes);
  if (const auto resident = RecallResident(digest)) return Serve(*resident, caller.gave_up);
  v1::CompileResponse details;
  const auto resolve = [&] {
    absl::StatusOr<Resolution> recalled = Recall(digest);
    if (recalled.ok()) return recalled;
    return Decode(bytes, digest, caller, details);
  };
  UOPD_ASSIGN_OR_RETURN(const Resolution resolution,
                        flights_.Resolve(digest, caller.gave_up, resolve));
  return Serve(resolution, caller.gave_up, std::move(details));
}

absl::StatusOr<ServedProgram> ProgramSource::CompileByDigest(absl::string_view digest_bytes,
                                                             GaveUp gave_up) {
  const absl::StatusOr<Key> digest = Key::FromBytes(digest_bytes);
  if (!digest.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("a digest has 32 bytes, not ", digest_bytes.size()));
  }
  if (const auto resident = RecallResident(*digest)) return Serve(*resident, gave_up);
  UOPD_ASSIGN_OR_RETURN(const Resolution resolution,
                        flights_.RecallOrInvite(*digest, gave_up, [&] { return Recall(*digest); }));
  return Serve(resolution, gave_up);
}

absl::StatusOr<Cached> ProgramSource::FindProgram(absl::string_view key_bytes) {
  UOPD_ASSIGN_OR_RETURN(const Key key, Key::FromBytes(key_bytes));
  if (std::optional<Cached> program = cache_.Find(EntryKind::kProgram, key)) {
    return *std::move(program);
  }
  return absl::NotFoundError(absl::StrCat("no program has the key ", key.Hex()));
}

absl::StatusOr<ServedProgram> ProgramSource::GetProgram(absl::string_view key) {
  UOPD_ASSIGN_OR_RETURN(const Cached program, FindProgram(key));
  UOPD_ASSIGN_OR_RETURN(Blob signature, Signature(*Key::FromBytes(key), program));
  program_counts_.Count(program.origin);
  return ServedProgram{program.payload, std::move(signature)};
}

std::shared_ptr<History::Request> ProgramSource::LatestWithKernel(const Key& kernel) {
  if (!cache_.Find(EntryKind::kKernel, kernel)) return nullptr;
  for (const std::shared_ptr<History::Request>& request : history_.Requests()) {
    const std::optional<Entry> entry = cache_.disk().Read(request->key);
    if (!entry) continue;
    const absl::StatusOr<Program> program = DeserializeProgram(entry->payload);
    if (program.ok() && std::ranges::count(program->kernels, kernel, &Kernel::key) > 0) {
      return request;
    }
  }
  return nullptr;
}

absl::Status ProgramSource::GetGraph(absl::string_view key_bytes, absl::string_view owner,
                                     GaveUp gave_up, v1::GetGraphResponse& response) {
  UOPD_ASSIGN_OR_RETURN(const Key key, Key::FromBytes(key_bytes));
  std::shared_ptr<History::Request> known = history_.Find(key);
  const bool names_program = known != nullptr;
  if (!names_program) known = LatestWithKernel(key);
  v1::CompileRequest source;
  if (known == nullptr || !source.ParseFromString(known->bytes)) {
    return absl::NotFoundError("no recent request has the key " + key.Hex());
  }
  response.mutable_graph()->Swap(source.mutable_graph());
  origins_.AddTo(owner, GraphDigest(known->bytes), *response.mutable_graph());
  response.mutable_options()->Swap(source.mutable_options());
  response.set_target(known->target);

  Key latest = known->key;
  if (const std::optional<Cached> plain = cache_.Find(EntryKind::kProgram, known->key)) {
    const std::string& model =
        source.device_model().empty() ? options_.device_model : source.device_model();
    UOPD_ASSIGN_OR_RETURN(const Variant variant, winners_.Select({known->key, plain->payload},
                                                                 model, std::nullopt, gave_up));
    latest = variant.key;
    history_.Touch(known->key, latest);
  }
  response.set_latest_key(std::string(latest.bytes()));
  response.set_program_key(std::string((names_program ? key : latest).bytes()));
  const absl::StatusOr<Cached> served = FindProgram(response.program_key());
  const auto tuned = served.ok() ? winners_.StepsOf(*served->payload) : served.status();
  if (!tuned.ok()) return absl::OkStatus();  // The graph is useful without the steps.
  for (const std::string& text : *tuned) {
    UOPD_ASSIGN_OR_RETURN(const Hints steps, StepsFromText(text));
    v1::Hints& hints = *response.add_steps();
    for (const auto& [step, amount] : steps) {
      v1::Hints::Hint& hint = *hints.add_hints();
      hint.set_step(step);
      hint.set_amount(amount);
    }
  }
  return absl::OkStatus();
}

}  // namespace uopd
