#ifndef UOPD_ENGINE_BACKENDS_GPU_RENDER_C_WRITER_H_
#define UOPD_ENGINE_BACKENDS_GPU_RENDER_C_WRITER_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace uopd {

// A value in GPU source, where a vector is so many scalars.
struct CValue {
  // The lane at `i`; of a scalar, its only one.
  const std::string& operator[](int i) const { return lanes[lanes.size() == 1 ? 0 : i]; }

  std::vector<std::string> lanes;  // Names, literals or CHalves.
  int64_t multiple = 1;            // A power of two, at most 16, that divides it.
  double magnitude = 0x1p64;       // No less than an integer's.
  const char* space = nullptr;     // Of an address: "GLOBAL", "LOCAL" or "CONSTANT".
};

// Indented lines of C.
class CWriter {
 public:
  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&text_, std::string(2 * depth_, ' '), parts..., "\n");
  }
  template <typename... Parts>
  void Open(const Parts&... parts) {
    Line(parts..., " {");
    ++depth_;
  }
  void Close() {
    --depth_;
    Line("}");
  }

  std::string NewName() { return absl::StrCat("v", names_++); }
  // Returns the new variable's name.
  std::string Declare(const std::string& type, const std::string& value) {
    std::string name = NewName();
    Line(type, " ", name, " = ", value, ";");
    return name;
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  int depth_ = 1;
  int names_ = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_RENDER_C_WRITER_H_
