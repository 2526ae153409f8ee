#include "engine/backends/cpu/llvm/link_image.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int64_t kNotLoaded = -1;

template <typename T>
std::vector<T> ReadArray(absl::string_view object, uint64_t offset, uint64_t count) {
  std::vector<T> result(count);
  std::memcpy(result.data(), object.data() + offset, count * sizeof(T));
  return result;
}

template <typename T>
std::vector<T> ReadTable(absl::string_view object, const Elf64_Shdr& section) {
  return ReadArray<T>(object, section.sh_offset, section.sh_size / sizeof(T));
}

// Adds `distance`, from a 32-bit word to what it refers to, to the word.
absl::Status Relocate(int machine, uint32_t type, int64_t distance, char* place) {
  const auto bits = [&](int from, int count) {
    return static_cast<uint32_t>(distance >> from) & ((1U << count) - 1);
  };
  uint32_t field = 0;
  int reach = 20;
  if (machine == EM_X86_64 && (type == R_X86_64_PC32 || type == R_X86_64_PLT32)) {
    field = static_cast<uint32_t>(distance);
    reach = 31;
  } else if (machine == EM_AARCH64 && type == R_AARCH64_ADR_PREL_LO21) {
    field = bits(0, 2) << 29 | bits(2, 19) << 5;
  } else if (machine == EM_AARCH64 && type == R_AARCH64_LD_PREL_LO19) {
    field = bits(2, 19) << 5;
  } else if (machine == EM_AARCH64 && type == R_AARCH64_CALL26) {
    field = bits(2, 26);
  } else {
    return absl::InternalError(absl::StrCat("the kernel needs a relocation of type ", type));
  }
  if (distance >> reach != distance >> 63) {
    return absl::ResourceExhaustedError("the kernel is too large to reach its own constants");
  }
  uint32_t word = 0;
  std::memcpy(&word, place, sizeof(word));
  word |= field;
  std::memcpy(place, &word, sizeof(word));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Image> LinkImage(absl::string_view object, absl::string_view entry_name) {
  const Elf64_Ehdr header = ReadArray<Elf64_Ehdr>(object, 0, 1)[0];
  const auto sections = ReadArray<Elf64_Shdr>(object, header.e_shoff, header.e_shnum);

  Image image;
  std::vector<int64_t> starts(sections.size(), kNotLoaded);
  for (size_t i = 0; i < sections.size(); ++i) {
    const Elf64_Shdr& section = sections[i];
    if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_ALLOC) == 0) continue;
    if ((section.sh_flags & SHF_WRITE) != 0) continue;
    const size_t alignment = std::clamp<size_t>(section.sh_addralign, 1, 64);
    image.bytes.resize((image.bytes.size() + alignment - 1) / alignment * alignment);
    starts[i] = std::ssize(image.bytes);
    image.bytes.append(object.data() + section.sh_offset, section.sh_size);
  }

  const Elf64_Shdr& symbol_table = *std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
  const auto symbols = ReadTable<Elf64_Sym>(object, symbol_table);
  const char* names = object.data() + sections[symbol_table.sh_link].sh_offset;
  const auto locate = [&](const Elf64_Sym& symbol) -> absl::StatusOr<int64_t> {
    if (symbol.st_shndx >= starts.size() || starts[symbol.st_shndx] == kNotLoaded) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the kernel refers to \"", names + symbol.st_name, "\", which is outside it"));
    }
    return starts[symbol.st_shndx] + static_cast<int64_t>(symbol.st_value);
  };

  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_RELA || starts[section.sh_info] == kNotLoaded) continue;
    for (const Elf64_Rela& entry : ReadTable<Elf64_Rela>(object, section)) {
      UOPD_ASSIGN_OR_RETURN(const int64_t target, locate(symbols[ELF64_R_SYM(entry.r_info)]));
      const int64_t place = starts[section.sh_info] + static_cast<int64_t>(entry.r_offset);
      UOPD_RETURN_IF_ERROR(Relocate(header.e_machine, ELF64_R_TYPE(entry.r_info),
                                    target + entry.r_addend - place, &image.bytes[place]));
    }
  }
  for (const Elf64_Sym& symbol : symbols) {
    if (names + symbol.st_name != entry_name) continue;
    UOPD_ASSIGN_OR_RETURN(image.entry_offset, locate(symbol));
    return image;
  }
  return absl::InternalError("the object has no entry point");
}

}  // namespace uopd
