#include "client/cli/viz/graphviz.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <sstream>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/program/status_macros.h"

namespace uopd::viz {
namespace {

constexpr double kPixelsPerInch = 72;

std::string ToDot(const Picture& picture) {
  // The limits bound the time that a tangled picture takes.
  std::string text = absl::StrFormat(
      "digraph { nodesep=0.2; ranksep=0.3; nslimit=5; mclimit=0.5; edge [arrowsize=0.5];\n"
      "node [shape=box, fixedsize=true, label=\"\", height=%f];\n",
      Picture::kBoxHeight / kPixelsPerInch);
  for (size_t i = 0; i < picture.boxes.size(); ++i) {
    absl::StrAppendFormat(&text, "%d [width=%f];\n", i, picture.boxes[i].width / kPixelsPerInch);
  }
  for (const Picture::Arrow& arrow : picture.arrows) {
    absl::StrAppend(&text, arrow.from, " -> ", arrow.to, ";\n");
  }
  return text + "}\n";
}

absl::StatusOr<std::string> RunDot(const std::string& input) {
  using File = std::unique_ptr<FILE, int (*)(FILE*)>;
  const File in(std::tmpfile(), std::fclose);
  const File out(std::tmpfile(), std::fclose);
  if (!in || !out || std::fwrite(input.data(), 1, input.size(), in.get()) != input.size() ||
      std::fseek(in.get(), 0, SEEK_SET) != 0) {
    return absl::UnavailableError(absl::StrCat("a temporary file: ", std::strerror(errno)));
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(in.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(out.get()), STDOUT_FILENO);
  char program[] = "dot";
  char format[] = "-Tplain";
  char* const words[] = {program, format, nullptr};
  pid_t child = 0;
  const int error = posix_spawnp(&child, program, &actions, nullptr, words, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot run Graphviz's dot (", std::strerror(error), "); install the graphviz package"));
  }
  int outcome = 0;
  if (waitpid(child, &outcome, 0) != child || outcome != 0) {
    return absl::InternalError("Graphviz's dot failed");
  }
  std::string output(lseek(fileno(out.get()), 0, SEEK_END), 0);
  if (pread(fileno(out.get()), output.data(), output.size(), 0) != std::ssize(output)) {
    return absl::UnavailableError(absl::StrCat("a temporary file: ", std::strerror(errno)));
  }
  return output;
}

int ReadPixels(std::istream& fields) {
  double inches = 0;
  fields >> inches;
  return static_cast<int>(std::lround(inches * kPixelsPerInch));
}

// Reads one graph of dot's plain format, whose y runs upwards.
bool ReadLayout(std::istream& lines, Picture& picture) {
  picture.arrows.clear();
  for (std::string line; std::getline(lines, line);) {
    std::istringstream fields(line);
    std::string kind;
    fields >> kind;
    if (kind == "stop") return true;
    if (kind == "graph") {
      ReadPixels(fields);  // The scale.
      picture.width = ReadPixels(fields);
      picture.height = ReadPixels(fields);
    } else if (size_t box = 0; kind == "node" && fields >> box && box < picture.boxes.size()) {
      picture.boxes[box].x = ReadPixels(fields);
      picture.boxes[box].y = picture.height - ReadPixels(fields);
    } else if (kind == "edge") {
      Picture::Arrow& arrow = picture.arrows.emplace_back();
      int count = 0;
      for (fields >> arrow.from >> arrow.to >> count; count > 0; --count) {
        arrow.points.push_back(ReadPixels(fields));
        arrow.points.push_back(picture.height - ReadPixels(fields));
      }
    }
  }
  return false;
}

}  // namespace

absl::Status LayOut(std::vector<Picture>& pictures) {
  if (pictures.empty()) return absl::OkStatus();
  std::string input;
  for (const Picture& picture : pictures) input += ToDot(picture);
  UOPD_ASSIGN_OR_RETURN(const std::string output, RunDot(input));
  std::istringstream lines(output);
  for (Picture& picture : pictures) {
    if (!ReadLayout(lines, picture)) return absl::InternalError("Graphviz's dot left out a graph");
  }
  return absl::OkStatus();
}

}  // namespace uopd::viz
