#include "client/cli/viz/page.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/cli/report.h"

namespace uopd::viz {
namespace {

using cli::Cell;
using cli::Record;

constexpr char kPage[] =
#include "client/cli/viz/page.inc"
    ;

Cell Text(absl::string_view text) { return Cell::Text(text); }
Cell Number(int64_t number) { return Cell::Number(number); }
Cell Milliseconds(double seconds) { return Cell::Decimal(1e3 * seconds, 3); }
Cell Object(const Record& record) { return {.json = cli::ToJson(record)}; }

template <typename Items, typename Convert>
Cell List(const Items& items, Convert convert) {
  const auto append = [&](std::string* out, const auto& item) { *out += convert(item).json; };
  return {.json = absl::StrCat("[", absl::StrJoin(items, ",", append), "]")};
}

// There are many boxes, so they go without field names.
Cell BoxCell(const Picture::Box& box) {
  const Cell fields[] = {Text(box.title), Text(box.detail), Text(box.family), Number(box.home),
                         Number(box.x),   Number(box.y),    Number(box.width)};
  return List(fields, std::identity());
}

Cell PictureCell(const Picture& picture) {
  const auto path = [](const Picture::Arrow& arrow) { return List(arrow.points, Number); };
  return Object({{"title", Text(picture.title)},
                 {"width", Number(picture.width)},
                 {"height", Number(picture.height)},
                 {"boxes", List(picture.boxes, BoxCell)},
                 {"arrows", List(picture.arrows, path)}});
}

Cell RulesCell(const Story::Rules& rules) {
  const auto rule = [](const auto& entry) {
    return Object({{"name", Text(entry.first)},
                   {"count", Number(entry.second.count)},
                   {"example", Text(entry.second.example)}});
  };
  return List(rules, rule);
}

Cell PassCell(const Story::Pass& pass) {
  return Object({{"name", Text(pass.name)},
                 {"ms", Milliseconds(pass.seconds)},
                 {"pictures", List(pass.pictures, Number)},
                 {"rules", RulesCell(pass.rules)}});
}

Cell KernelCell(const Program& program, const Kernel& kernel, const Story::KernelStory& story) {
  const auto step = [](const Hint& hint) {
    return Text(absl::StrCat(hint.step, "=", hint.amount));
  };
  const auto listing = [](const auto& entry) {
    return Object({{"name", Text(entry.title)}, {"text", Text(entry.text)}});
  };
  const auto origin = [](const OriginText& text) {
    const Cell fields[] = {Text(text.module), Text(text.op), Text(text.line)};
    return List(fields, std::identity());
  };
  const int64_t launches =
      std::ranges::count(program.launches, &kernel - program.kernels.data(), &Launch::kernel);
  return Object({{"name", Text(kernel.name)},
                 {"key", Text(kernel.key.Hex())},
                 {"launches", Number(launches)},
                 {"tasks", Number(kernel.tasks)},
                 {"flops", Number(kernel.flops)},
                 {"bytes", Number(kernel.bytes_accessed)},
                 {"codeBytes", Number(std::ssize(kernel.code))},
                 {"compileMs", Milliseconds(story.compile_seconds)},
                 {"runMs", Milliseconds(story.run_seconds)},
                 {"family", Text(story.description.family)},
                 {"emitter", Text(story.description.emitter)},
                 {"steps", List(story.description.steps, step)},
                 {"tunedSteps", List(story.tuned_steps, step)},
                 {"origins", List(story.origins, origin)},
                 {"moreOrigins", Number(story.more_origins)},
                 {"listings", List(story.description.listings, listing)},
                 {"pictures", List(story.pictures, Number)},
                 {"rules", RulesCell(story.rules)}});
}

}  // namespace

std::string RenderPage(const Story& story) {
  const Program& program = story.program;
  const auto kernel = [&](const Kernel& k) {
    return KernelCell(program, k, story.kernels[&k - program.kernels.data()]);
  };
  const std::string json = cli::ToJson(Record{{"title", Text(story.title)},
                                              {"key", Text(story.key.Hex())},
                                              {"firstKernel", Text(story.first_kernel.Hex())},
                                              {"target", Text(program.target.name)},
                                              {"arenaBytes", Number(program.arena_bytes)},
                                              {"boxHeight", Number(Picture::kBoxHeight)},
                                              {"notes", List(story.notes, Text)},
                                              {"passes", List(story.passes, PassCell)},
                                              {"kernels", List(program.kernels, kernel)},
                                              {"pictures", List(story.pictures, PictureCell)}});
  // With "<" escaped, no string in the JSON can end its script element.
  return absl::StrReplaceAll(kPage, {{"@STORY@", absl::StrReplaceAll(json, {{"<", "\\u003c"}})}});
}

}  // namespace uopd::viz
