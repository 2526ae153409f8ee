#include "engine/kernel/library/library_form.h"

#include "engine/ir/accessors.h"
#include "engine/kernel/library/convolution.h"
#include "engine/kernel/library/convolution_form.h"
#include "engine/kernel/library/large_contraction.h"
#include "engine/kernel/library/product_form.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

std::optional<LibraryForm> FindLibraryForm(const Nest& nest) {
  if (nest.stores.size() != 1 || HasSerialRange(nest)) return std::nullopt;
  const UOp& store = nest.stores[0];
  const UOp sum = ReductionOf(nest);
  const std::optional<LargeContraction> contraction = LargeContraction::Find(sum, nest.ranges);
  if (!contraction) return std::nullopt;
  const std::optional<Epilogue> epilogue = contraction->EpilogueOf(StoreValue(store), sum);
  if (!epilogue) return std::nullopt;
  if (const auto convolution = Convolution::Find(*contraction, AddressOf(store))) {
    return ConvolutionForm(*convolution, *epilogue, store);
  }
  return ProductForm(*contraction, *epilogue, store);
}

}  // namespace uopd
