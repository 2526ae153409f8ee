#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/cli/commands.h"
#include "client/cli/graph_file.h"
#include "client/cli/viz/page.h"
#include "client/cli/viz/story.h"
#include "client/cpp/cache_admin.h"
#include "client/cpp/file.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"
#include "proto/graph_codec.h"

namespace uopd::cli {
namespace {

// A file of that name comes first.
bool IsKey(const std::string& operand) {
  std::error_code ignored;
  return !operand.empty() && std::ranges::all_of(operand, absl::ascii_isxdigit) &&
         !std::filesystem::exists(operand, ignored);
}

absl::StatusOr<viz::Story> StoryOfRequest(const CommandLine& line, const Key& key,
                                          const v1::GetGraphResponse& request) {
  CompileOptions options = {.stable_sigmoid = request.options().stable_sigmoid(),
                            .allow_custom_code = line.Has("allow_custom_code"),
                            .tf32 = request.options().tf32()};
  UOPD_ASSIGN_OR_RETURN(options.target, ParseTarget(request.target()));
  UOPD_ASSIGN_OR_RETURN(const UOp graph, DecodeGraph(request.graph()));
  UOPD_ASSIGN_OR_RETURN(viz::Story story, viz::WatchCompile(graph, options));
  if (story.key != key) {
    story.notes.emplace_back(
        "This is the key's graph, compiled afresh. The daemon's program differs: it is tuned, or "
        "has other options or another version of the compiler.");
  }
  return story;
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
  if (request.ok()) return StoryOfRequest(line, *key, *request);
  UOPD_ASSIGN_OR_RETURN(const v1::GetProgramResponse stored, client.GetProgram(key->bytes()));
  UOPD_ASSIGN_OR_RETURN(Program program, DeserializeProgram(stored.program()));
  return viz::StoryOfProgram(*key, std::move(program));
}

absl::StatusOr<viz::Story> StoryOfFile(const CommandLine& line, const std::string& path) {
  CompileOptions options = {.stable_sigmoid = line.Has("stable_sigmoid"),
                            .allow_custom_code = line.Has("allow_custom_code"),
                            .tf32 = line.Has("tf32")};
  UOPD_ASSIGN_OR_RETURN(options.target, ParseTarget(line.Get("target", HostTarget().name)));
  UOPD_ASSIGN_OR_RETURN(const v1::Graph message, ReadGraphFile(path));
  const absl::StatusOr<UOp> graph = DecodeGraph(message);
  if (!graph.ok()) return client::AboutFile(path, graph.status());
  return viz::WatchCompile(*graph, options);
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
