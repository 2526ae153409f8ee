#include "client/cli/npy.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cpp/file.h"
#include "engine/program/status_macros.h"

namespace uopd::cli {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";

struct Header {
  Array array;  // Without data.
  int64_t item_bytes = 0;
  int64_t data_bytes = 0;
  bool big_endian = false;
  bool fortran_order = false;
};

// Takes the magic, the version and the dictionary off the front of `bytes`. Returns the dictionary
// without spaces, and with one kind of quote.
absl::StatusOr<std::string> TakeDictionary(absl::string_view& bytes) {
  if (absl::StartsWith(bytes, "PK")) {
    return absl::InvalidArgumentError("a zip archive (.npz or .pt); save the array by numpy.save");
  }
  if (!absl::ConsumePrefix(&bytes, kMagic)) return absl::InvalidArgumentError("not a .npy file");
  if (bytes.size() < 6) return absl::InvalidArgumentError("the .npy header is cut short");
  const int version = static_cast<uint8_t>(bytes[0]);
  if (version < 1 || version > 3) {
    return absl::InvalidArgumentError(absl::StrCat(".npy version ", version, " is not 1, 2 or 3"));
  }
  const size_t start = version == 1 ? 4 : 6;
  size_t length = 0;
  for (size_t i = start; i-- > 2;) length = length << 8 | static_cast<uint8_t>(bytes[i]);
  if (length > bytes.size() - start)
    return absl::InvalidArgumentError("the .npy header is cut short");
  std::string dictionary(bytes.substr(start, length));
  bytes.remove_prefix(start + length);
  std::erase_if(dictionary, absl::ascii_isspace);
  std::ranges::replace(dictionary, '"', '\'');
  return dictionary;
}

// What stands between `before` and the next of the characters in `ends`.
absl::StatusOr<absl::string_view> Between(absl::string_view dictionary, absl::string_view before,
                                          absl::string_view ends) {
  if (const size_t found = dictionary.find(before); found != absl::string_view::npos) {
    const absl::string_view rest = dictionary.substr(found + before.size());
    const size_t end = rest.find_first_of(ends);
    if (end != absl::string_view::npos) return rest.substr(0, end);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the .npy header has no ", before.substr(0, before.find(':'))));
}

absl::Status ParseElementType(absl::string_view dictionary, Header& header) {
  if (absl::StrContains(dictionary, "'descr':[")) {
    return absl::InvalidArgumentError("holds records, not numbers");
  }
  UOPD_ASSIGN_OR_RETURN(absl::string_view kind, Between(dictionary, "'descr':'", "'"));
  header.big_endian = absl::StartsWith(kind, ">");
  if (kind.find_first_of("<>|=") == 0) kind.remove_prefix(1);
  if (kind.find_first_of("biufV") != 0 || !absl::SimpleAtoi(kind.substr(1), &header.item_bytes) ||
      header.item_bytes <= 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("holds elements of type '", kind, "', not bools, integers or real floats"));
  }
  header.array.kind = std::string(kind);
  return absl::OkStatus();
}

absl::StatusOr<Header> ParseHeader(absl::string_view dictionary) {
  Header header;
  UOPD_RETURN_IF_ERROR(ParseElementType(dictionary, header));
  UOPD_ASSIGN_OR_RETURN(const auto order, Between(dictionary, "'fortran_order':", ",}"));
  if (!absl::SimpleAtob(order, &header.fortran_order)) {
    return absl::InvalidArgumentError(absl::StrCat("'fortran_order' is ", order));
  }
  UOPD_ASSIGN_OR_RETURN(const auto shape, Between(dictionary, "'shape':(", ")"));
  header.data_bytes = header.item_bytes;
  for (const absl::string_view word : absl::StrSplit(shape, ',', absl::SkipEmpty())) {
    int64_t& size = header.array.shape.emplace_back();
    // Python 2 wrote an L after long integers.
    if (!absl::SimpleAtoi(absl::StripSuffix(word, "L"), &size) || size < 0 ||
        __builtin_mul_overflow(header.data_bytes, size, &header.data_bytes)) {
      return absl::InvalidArgumentError(absl::StrCat("(", shape, ") is not a possible shape"));
    }
  }
  return header;
}

std::string ToRowMajor(absl::string_view data, const Header& header) {
  const std::vector<int64_t>& shape = header.array.shape;
  std::string result;
  if (data.empty()) return result;
  result.reserve(data.size());
  std::vector<int64_t> strides(shape.size(), header.item_bytes);
  for (size_t axis = 1; axis < shape.size(); ++axis)
    strides[axis] = strides[axis - 1] * shape[axis - 1];
  std::vector<int64_t> index(shape.size());
  for (int64_t offset = 0; result.size() < data.size();) {
    result.append(data.data() + offset, header.item_bytes);
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return result;
}

absl::StatusOr<Array> Parse(absl::string_view bytes) {
  UOPD_ASSIGN_OR_RETURN(const std::string dictionary, TakeDictionary(bytes));
  UOPD_ASSIGN_OR_RETURN(Header header, ParseHeader(dictionary));
  if (std::ssize(bytes) != header.data_bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("holds ", bytes.size(), " bytes of data, but shape ",
                     FormatShape(header.array.shape), " needs ", header.data_bytes));
  }
  std::string& data = header.array.data;
  data = header.fortran_order ? ToRowMajor(bytes, header) : std::string(bytes);
  for (auto item = data.begin(); header.big_endian && item != data.end();
       item += header.item_bytes) {
    std::reverse(item, item + header.item_bytes);
  }
  if (header.array.kind == "b1") {
    for (char& flag : data) flag = static_cast<char>(flag != 0);
  }
  return std::move(header.array);
}

}  // namespace

std::string NpyKind(DType dtype) {
  const bool is_ieee = dtype.is_float() && dtype.bytes() > 1 && dtype != dtypes::kBFloat16;
  const char* integer = dtype.is_unsigned() ? "u" : "i";
  return absl::StrCat(dtype.is_bool()  ? "b"
                      : dtype.is_int() ? integer
                      : is_ieee        ? "f"
                                       : "V",
                      dtype.bytes());
}

std::string NpyKindName(const std::string& kind) {
  for (int type = 1; type <= static_cast<int>(ScalarType::kFloat64) && kind[0] != 'V'; ++type) {
    const DType dtype(static_cast<ScalarType>(type));
    if (NpyKind(dtype) == kind) return dtype.ToString();
  }
  return "'" + kind + "'";
}

absl::StatusOr<Array> ReadNpy(const std::string& path) {
  UOPD_ASSIGN_OR_RETURN(const std::string bytes, client::ReadFile(path));
  absl::StatusOr<Array> array = Parse(bytes);
  if (!array.ok()) return client::AboutFile(path, array.status());
  return array;
}

absl::Status WriteNpy(const std::string& path, const Array& array) {
  std::string header =
      absl::StrCat("{'descr': '<", array.kind,
                   "', 'fortran_order': False, 'shape': ", FormatShape(array.shape), "}");
  constexpr size_t kPrefixBytes = 10;
  header.append(63 - (kPrefixBytes + header.size()) % 64, ' ').push_back('\n');
  const char version_and_length[] = {1, 0, static_cast<char>(header.size()),
                                     static_cast<char>(header.size() >> 8)};
  return client::WriteFile(path, [&](const client::ChunkSink& sink) {
    UOPD_RETURN_IF_ERROR(
        sink(absl::StrCat(kMagic, absl::string_view(version_and_length, 4), header)));
    return sink(array.data);
  });
}

std::string FormatShape(const std::vector<int64_t>& shape) {
  return absl::StrCat("(", absl::StrJoin(shape, ", "), shape.size() == 1 ? ",)" : ")");
}

}  // namespace uopd::cli
