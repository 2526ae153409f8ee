#include "engine/ir/digest.h"

#include <openssl/sha.h>

#include <string>

#include "engine/ir/field_writer.h"
#include "engine/ir/numbered_graph.h"

namespace uopd {
namespace {

// Words are variable-length, seven bits to a byte, which keeps the hashed text short.
class Text {
 public:
  void Word(uint64_t word) {
    for (; word >= 0x80; word >>= 7) bytes_.push_back(static_cast<char>(word | 0x80));
    bytes_.push_back(static_cast<char>(word));
  }
  void Bytes(absl::string_view bytes) { bytes_.append(bytes.data(), bytes.size()); }

  Key Hash() const {
    Key key;
    SHA256(reinterpret_cast<const uint8_t*>(bytes_.data()), bytes_.size(), key.digest.data());
    return key;
  }

 private:
  std::string bytes_;
};

}  // namespace

Key Digest(const UOp& root, absl::string_view context) {
  Text text;
  text.Word(context.size());
  text.Bytes(context);
  FieldWriter writer(text);
  const NumberedGraph graph(root);
  for (uint32_t number = 0; number < graph.size(); ++number) {
    const UOp& u = graph.node(number);
    writer.WriteFields(u.op(), u.dtype(), u.sources().size(), u.arg());
    writer.WriteTag(u.tag());
    for (const uint32_t source : graph.sources(number)) text.Word(source);
  }
  return text.Hash();
}

}  // namespace uopd
