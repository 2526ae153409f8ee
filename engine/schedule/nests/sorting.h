#ifndef UOPD_ENGINE_SCHEDULE_NESTS_SORTING_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_SORTING_H_

#include <cstdint>

#include "engine/schedule/workspace.h"

// Sorting and searching, as ordinary nests in which every element has an iteration of its own.

namespace uopd {

// A temporary that holds an array of `length` elements for each point of `outer` and `inner`. In
// memory the array's axis lies between those.
class Arrays {
 public:
  Arrays(Workspace& work, DType element, UOps outer, int64_t length, UOps inner = {});

  int64_t length() const { return length_; }
  DType element() const { return state_.dtype().base(); }
  const UOps& outer() const { return outer_; }

  // The element at `position`, or 0 if there is none.
  UOp operator[](const UOp& position) const;
  // A nest that stores `value` at `position`, for each value of `range` and each array.
  Nest Fill(const UOp& range, const UOp& position, const UOp& value) const;

 private:
  UOp Place(const UOp& position) const;

  UOps outer_;
  int64_t length_;
  UOps inner_;
  UOp state_;
};

// Adds nests that sort each of `arrays`, whose elements are distinct integers, and returns the
// result. It is a merge sort of many ways, in which each element finds its own place by bisection.
Arrays Sorted(Arrays arrays, Workspace& work);

// How many elements of a sorted array are less than `value`, as an Index.
UOp CountBelow(const Arrays& sorted, const UOp& value);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_SORTING_H_
