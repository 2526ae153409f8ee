// Compares random graphs with the reference interpreter through a running daemon, in the session
// that the UOPD_* variables describe. It holds no compiler.

#include <memory>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "engine/program/status_macros.h"
#include "proto/graph_codec.h"
#include "tests/reference/campaign.h"

namespace uopd::reference {
namespace {

absl::StatusOr<std::vector<Scalars>> Run(client::Session& session, const Example& example,
                                         const std::vector<BlockImage>& images) {
  UOPD_ASSIGN_OR_RETURN(const auto function, session.Compile(EncodeGraph(example.graph)));
  std::vector<std::unique_ptr<client::Buffer>> memory;
  for (const BlockImage& image : images) {
    const int32_t device = example.blocks[memory.size()].device;
    UOPD_ASSIGN_OR_RETURN(memory.emplace_back(),
                          session.AllocateOn(device, std::ssize(image.bytes)));
    UOPD_RETURN_IF_ERROR(memory.back()->Write(0, image.bytes));
  }
  std::vector<client::Argument> arguments;
  for (const auto& [block, offset, size] : example.parameters) {
    const int64_t element = images[block].type.bytes();
    arguments.push_back(
        {memory[block].get(), images[block].begin + offset * element, size * element});
  }
  // The graph need not use every parameter and variable.
  const v1::Signature& signature = function->description().signature();
  arguments.resize(signature.parameters_size());
  Ints variables = example.variables;
  variables.resize(signature.variables_size());
  for (int i = 0; i < signature.variables_size(); ++i) {
    if (signature.variables(i).min() == 0 && signature.variables(i).max() == 0) variables[i] = 0;
  }
  UOPD_RETURN_IF_ERROR(function->Run(arguments, variables).status());

  std::vector<Scalars> results;
  for (size_t i = 0; i < images.size(); ++i) {
    std::string now(images[i].bytes.size(), 0);
    UOPD_RETURN_IF_ERROR(memory[i]->Read(0, absl::MakeSpan(now)));
    UOPD_ASSIGN_OR_RETURN(results.emplace_back(), images[i].Read(now));
  }
  return results;
}

int Main(const std::vector<absl::string_view>& words) {
  std::unique_ptr<client::Session> session;  // Each child opens its own.
  const auto compare = [&](const Example& example, Tally* tally) -> absl::Status {
    if (!session) {
      UOPD_ASSIGN_OR_RETURN(session, client::OpenSessionFromEnvironment());
    }
    return CompareImages(example, tally, [&](const std::vector<BlockImage>& images) {
      return Run(*session, example, images);
    });
  };
  return CampaignMain(words, "compare_served", compare);
}

}  // namespace
}  // namespace uopd::reference

int main(int argc, char** argv) { return uopd::reference::Main({argv + 1, argv + argc}); }
