#include <algorithm>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/graph_file.h"
#include "client/cli/viz/kernel_origins.h"
#include "client/cli/viz/page.h"
#include "client/cli/viz/story.h"
#include "client/cpp/cache_admin.h"
#include "client/cpp/file.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"
#include "proto/graph_codec.h"

namespace uopd::cli {
namespace {

// Whether `operand` is a key or its prefix. A file of the same name takes precedence.
bool IsKey(const std::string& operand) {
  std::error_code ignored;
  return !operand.empty() && std::ranges::all_of(operand, absl::ascii_isxdigit) &&
         !std::filesystem::exists(operand, ignored);
}

absl::StatusOr<Program> FetchProgram(const client::Client& client, const Key& key) {
  UOPD_ASSIGN_OR_RETURN(const v1::GetProgramResponse stored, client.GetProgram(key.bytes()));
  return DeserializeProgram(stored.program());
}

absl::StatusOr<viz::Story> StoryOfRequest(const CommandLine& line,
                                          const v1::GetGraphResponse& request) {
  CompileOptions options = {.stable_sigmoid = request.options().stable_sigmoid(),
                            .allow_custom_code = line.Has("allow_custom_code"),
                            .tf32 = request.options().tf32()};
  UOPD_ASSIGN_OR_RETURN(options.target, ParseTarget(request.target()));
  UOPD_ASSIGN_OR_RETURN(const UOp graph, DecodeGraph(request.graph()));
  std::vector<Hints> tuned_steps;
  for (const v1::Hints& hints : request.steps()) {
    Hints& steps = tuned_steps.emplace_back();
    for (const v1::Hints::Hint& hint : hints.hints()) steps.push_back({hint.step(), hint.amount()});
  }
  UOPD_ASSIGN_OR_RETURN(viz::Story story, viz::WatchCompile(graph, options, tuned_steps));
  UOPD_RETURN_IF_ERROR(viz::AddOrigins(request.graph(), options, story));
  if (request.graph().has_origins()) {
    story.notes.emplace_back(
        "Origins are from the latest of your jobs that sent any for this graph.");
  }
  return story;
}

// Adds a note if the code compiled here differs from what the daemon serves, or would serve now.
void CompareWithDaemon(const client::Client& client, const v1::GetGraphResponse& request,
                       viz::Story& story) {
  const absl::StatusOr<Program> served = FetchProgram(client, story.key);
  if (!served.ok()) {
    story.notes.push_back(absl::StrCat(
        "This is the key's graph, compiled afresh. The daemon says: ", served.status().message()));
  } else if (!std::ranges::equal(served->kernels, story.program.kernels, {}, &Kernel::code,
                                 &Kernel::code)) {
    story.notes.emplace_back(
        "This is the key's graph, compiled afresh. The daemon's code differs: it has another "
        "version of the compiler, or no longer knows the steps that tuning chose.");
  }
  const absl::StatusOr<Key> latest = Key::FromBytes(request.latest_key());
  if (!latest.ok() || *latest == story.key) return;
  const absl::StatusOr<Program> later = FetchProgram(client, *latest);
  if (later.ok() && served.ok() && later->kernels != served->kernels) {
    story.notes.push_back("Since tuning, new jobs get other kernels. For those: uop viz " +
                          latest->Hex());
  }
}

absl::StatusOr<viz::Story> StoryOfKey(const CommandLine& line, const std::string& hex) {
  UOPD_ASSIGN_OR_RETURN(const client::Client client, Connect(line));
  absl::StatusOr<Key> key = Key::FromHex(hex);
  if (!key.ok()) {
    UOPD_ASSIGN_OR_RETURN(const client::CacheAdmin cache, client::CacheAdmin::Open(client));
    UOPD_ASSIGN_OR_RETURN(const v1::ShowEntryResponse shown, cache.Show(hex));
    UOPD_ASSIGN_OR_RETURN(key, Key::FromBytes(shown.entry().key()));
  }
  const absl::StatusOr<v1::GetGraphResponse> request = client.GetGraph(key->bytes());
  if (!request.ok()) {
    absl::StatusOr<Program> program = FetchProgram(client, *key);
    if (absl::IsNotFound(program.status())) {
      return absl::NotFoundError(hex + " is the key of no program, nor of a recent one's kernel");
    }
    UOPD_RETURN_IF_ERROR(program.status());
    return viz::StoryOfProgram(*key, *std::move(program));
  }
  UOPD_ASSIGN_OR_RETURN(viz::Story story, StoryOfRequest(line, *request));
  story.first_kernel = *key;
  UOPD_ASSIGN_OR_RETURN(story.key, Key::FromBytes(request->program_key()));
  CompareWithDaemon(client, *request, story);
  return story;
}

absl::StatusOr<viz::Story> StoryOfFile(const CommandLine& line, const std::string& path) {
  CompileOptions options = {.stable_sigmoid = line.Has("stable_sigmoid"),
                            .allow_custom_code = line.Has("allow_custom_code"),
                            .tf32 = line.Has("tf32")};
  UOPD_ASSIGN_OR_RETURN(options.target, ParseTarget(line.Get("target", HostTarget().name)));
  UOPD_ASSIGN_OR_RETURN(const v1::Graph message, ReadGraphFile(path));
  const absl::StatusOr<UOp> graph = DecodeGraph(message);
  if (!graph.ok()) return client::AboutFile(path, graph.status());
  UOPD_ASSIGN_OR_RETURN(viz::Story story, viz::WatchCompile(*graph, options));
  const absl::Status status = viz::AddOrigins(message, options, story);
  if (!status.ok()) return client::AboutFile(path, status);
  return story;
}

}  // namespace

absl::Status Visualize(const CommandLine& line) {
  const std::string& operand = line.operands().front();
  if (!line.Has("output")) return absl::InvalidArgumentError("give the page's name, with -o");
  UOPD_ASSIGN_OR_RETURN(viz::Story story,
                        IsKey(operand) ? StoryOfKey(line, operand) : StoryOfFile(line, operand));
  story.title = std::filesystem::path(operand).filename();
  if (!line.Has("no_run")) viz::TimeKernels(story);
  return client::WriteFile(line.Get("output"), [&](const client::ChunkSink& sink) {
    return sink(viz::RenderPage(story));
  });
}

}  // namespace uopd::cli
