#ifndef UOPD_ENGINE_PROGRAM_ROUNDS_H_
#define UOPD_ENGINE_PROGRAM_ROUNDS_H_

#include <cstdint>
#include <vector>

#include "engine/program/program.h"

namespace uopd {

// Launches that one device runs between two exchanges, as a program of their own. Its last
// parameter is the device's part of the arena, whose contents must last from round to round.
struct Segment {
  Program program;
  std::vector<int32_t> parameters;  // The whole program's index of each other parameter.
  std::vector<size_t> launches;     // The whole program's index of each launch.
};

// Every device runs its segment, and then the transfers are made, in any order.
struct Round {
  std::vector<Segment> segments;  // By device. One may have no launches.
  std::vector<size_t> transfers;  // Indices into the whole program's launches.
};

// `program` is valid.
std::vector<Round> SplitIntoRounds(const Program& program);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_ROUNDS_H_
