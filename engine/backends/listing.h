#ifndef UOPD_ENGINE_BACKENDS_LISTING_H_
#define UOPD_ENGINE_BACKENDS_LISTING_H_

#include <string>
#include <vector>

namespace uopd {

// One form of a kernel, for people to read.
struct Listing {
  std::string title;
  std::string text;
};

using Listings = std::vector<Listing>;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_LISTING_H_
