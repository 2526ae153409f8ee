#ifndef UOPD_ENGINE_KERNEL_FAMILIES_FAMILIES_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_FAMILIES_H_

#include <variant>

#include "engine/kernel/families/attention.h"
#include "engine/kernel/families/bucket_sum.h"
#include "engine/kernel/families/contraction.h"
#include "engine/kernel/families/hand_written.h"
#include "engine/kernel/families/pointwise.h"
#include "engine/kernel/families/reduction.h"
#include "engine/kernel/families/rows.h"
#include "engine/kernel/families/scan.h"
#include "engine/kernel/families/scatter.h"
#include "engine/kernel/families/transpose.h"

namespace uopd {

// The table of kernel families. A kernel belongs to the first that recognizes it, so a recognizer
// may assume that those before it have declined. Each family is plain data, which says what its
// recognizer found, and has:
//
//   kName               For people.
//   kNeedsOwnKernel     Whether the scheduler must keep such a nest out of row fusion.
//   Recognize(kernel)   The family's data, or none.
//   KernelName(kernel)  The kernel's name in profiles.
using Family = std::variant<family::HandWritten,  //
                            family::Attention,    //
                            family::Rows,         //
                            family::Scan,         //
                            family::Scatter,      //
                            family::BucketSum,    //
                            family::Contraction,  //
                            family::Reduction,    //
                            family::Transpose,    //
                            family::Pointwise>;

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_FAMILIES_H_
