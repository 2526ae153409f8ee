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
  std::vector<int32_t> parameters;  // The others, as the whole program numbers them.
  std::vector<size_t> launches;     // Likewise.
};

// Every device runs its segment, and then the transfers are made, in any order.
struct Round {
  std::vector<Segment> segments;  // By device. One may have no launches.
  std::vector<size_t> transfers;  // Among the whole program's launches.
};

// Of a valid program.
std::vector<Round> SplitIntoRounds(const Program& program);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_ROUNDS_H_
