#include "engine/program/rounds.h"

#include <map>

namespace uopd {
namespace {

// Copies the item at `index` of `from` to `to` unless it is there already, and returns its place.
template <typename T>
int32_t Adopt(int32_t index, const std::vector<T>& from, std::vector<T>& to,
              std::map<int32_t, int32_t>& places) {
  const auto [place, is_new] = places.try_emplace(index, to.size());
  if (is_new) to.push_back(from[index]);
  return place->second;
}

void Fill(const Program& whole, int32_t device, Segment& segment) {
  Program& own = segment.program;
  own = {.target = whole.target, .variables = whole.variables};
  std::map<int32_t, int32_t> kernels;
  std::map<int32_t, int32_t> constants;
  std::map<int32_t, int32_t> parameters;
  for (const size_t position : segment.launches) {
    const Launch& launch = whole.launches[position];
    own.launches.push_back({.kernel = Adopt(launch.kernel, whole.kernels, own.kernels, kernels),
                            .buffers = launch.buffers,
                            .variables = launch.variables});
    for (BufferRef& ref : own.launches.back().buffers) {
      if (ref.space == BufferRef::Space::kConstant) {
        ref.index = Adopt(ref.index, whole.constants, own.constants, constants);
      } else if (ref.space == BufferRef::Space::kParameter) {
        ref.index = Adopt(ref.index, whole.parameters, own.parameters, parameters);
        own.parameters[ref.index].device = 0;
      }
    }
  }
  segment.parameters.resize(parameters.size());
  for (const auto& [index, place] : parameters) segment.parameters[place] = index;

  const auto arena = static_cast<int32_t>(own.parameters.size());
  const auto [begin, end] = ArenaPart(whole, device);
  own.parameters.push_back({.bytes = end - begin, .dtype = "uint8", .read = true, .written = true});
  for (Launch& launch : own.launches) {
    for (BufferRef& ref : launch.buffers) {
      if (ref.space != BufferRef::Space::kArena) continue;
      ref = {BufferRef::Space::kParameter, arena, ref.offset - begin};
    }
  }
}

}  // namespace

std::vector<Round> SplitIntoRounds(const Program& program) {
  const int32_t devices = DeviceCount(program);
  std::vector<Round> rounds;
  for (size_t i = 0; i < program.launches.size(); ++i) {
    const Launch& launch = program.launches[i];
    if (rounds.empty() || launch.round != program.launches[i - 1].round) {
      rounds.push_back({.segments = std::vector<Segment>(devices)});
    }
    Round& round = rounds.back();
    (launch.transfer_bytes > 0 ? round.transfers : round.segments[launch.device].launches)
        .push_back(i);
  }
  for (Round& round : rounds) {
    for (int32_t device = 0; device < devices; ++device) {
      Fill(program, device, round.segments[device]);
    }
  }
  return rounds;
}

}  // namespace uopd
