#include "client/cli/graph_file.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/file.h"
#include "engine/program/status_macros.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/json_util.h"
#include "host/text.h"

namespace uopd::cli {
namespace {

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int column, const std::string& message) override {
    status.Update(absl::InvalidArgumentError(
        absl::StrCat("line ", line + 1, ", column ", column + 1, ": ", message)));
  }

  absl::Status status;
};

absl::Status ParseText(const std::string& text, v1::Graph& graph) {
  if (absl::StartsWith(absl::StripLeadingAsciiWhitespace(text), "{")) {
    const auto status = google::protobuf::util::JsonStringToMessage(text, &graph);
    if (status.ok()) return absl::OkStatus();
    // A syntax error is followed by the text around it, and then by a line with a caret.
    std::string cause(status.message());
    if (const size_t end = cause.find('\n'); end != std::string::npos) {
      cause.erase(cause.rfind('\n')).insert(end, " Near:");
      std::ranges::replace(cause, '\n', ' ');
      absl::RemoveExtraAsciiWhitespace(&cause);
    }
    return absl::InvalidArgumentError("not a graph in JSON: " + cause);
  }
  FirstError errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.ParseFromString(text, &graph);
  return errors.status;
}

// A binary graph starts with the tag of `nodes`, a line feed, and each node with the tag of `op`, a
// backspace. Text in UTF-16 has control bytes too, but may start with a line feed only if a zero
// byte follows.
bool IsBinary(absl::string_view bytes) {
  const auto is_control = [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); };
  return bytes.size() > 2 && bytes[0] == '\n' && bytes[1] != 0 &&
         std::ranges::any_of(bytes, is_control);
}

absl::Status Parse(const std::string& bytes, v1::Graph& graph) {
  if (absl::StartsWith(bytes, "\x93NUMPY")) {
    return absl::InvalidArgumentError("a .npy tensor, where a graph was expected");
  }
  if (IsBinary(bytes)) {
    const google::protobuf::LogSilencer silencer;
    if (graph.ParseFromString(bytes)) return absl::OkStatus();
    return absl::InvalidArgumentError("a binary graph that is damaged or cut short");
  }
  UOPD_ASSIGN_OR_RETURN(const std::string text, DecodeText(bytes));
  UOPD_RETURN_IF_ERROR(ParseText(text, graph));
  return graph.nodes().empty() ? absl::InvalidArgumentError("holds no nodes") : absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Graph> ReadGraphFile(const std::string& path) {
  UOPD_ASSIGN_OR_RETURN(const std::string bytes, client::ReadFile(path));
  v1::Graph graph;
  if (const absl::Status status = Parse(bytes, graph); !status.ok()) {
    return client::AboutFile(path, status);
  }
  return graph;
}

}  // namespace uopd::cli
