#include "base/imports.hpp"

#include <link.h>

#include <algorithm>

namespace shardkeep {
namespace {

using Header = ElfW(Phdr);
using Symbol = ElfW(Sym);

bool has_address(const dl_phdr_info& file, const void* address) {
  const auto offset = reinterpret_cast<ElfW(Addr)>(address) - file.dlpi_addr;
  return std::ranges::any_of(std::span(file.dlpi_phdr, file.dlpi_phnum), [&](const Header& part) {
    return part.p_type == PT_LOAD && offset - part.p_vaddr < part.p_memsz;
  });
}

/// A table that the file's dynamic section names, or null.
template <class Entry>
const Entry* table_of(const dl_phdr_info& file, ElfW(Sxword) tag) {
  // NOLINTBEGIN(performance-no-int-to-ptr)
  for (const Header& part : std::span(file.dlpi_phdr, file.dlpi_phnum)) {
    if (part.p_type != PT_DYNAMIC) continue;
    for (const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(file.dlpi_addr + part.p_vaddr);
         entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag != tag) continue;
      // The loader adds the file's address only where it may write.
      for (const auto place : {entry->d_un.d_ptr, entry->d_un.d_ptr + file.dlpi_addr}) {
        const auto* table = reinterpret_cast<const Entry*>(place);
        if (has_address(file, table)) return table;
      }
    }
  }
  // NOLINTEND(performance-no-int-to-ptr)
  return nullptr;
}

/// The symbols among which all imports are. The second word of either hash table counts them.
std::span<const Symbol> symbols_of(const dl_phdr_info& file) {
  const auto* symbols = table_of<Symbol>(file, DT_SYMTAB);
  const auto* hashes = table_of<ElfW(Word)>(file, DT_HASH);
  if (hashes == nullptr) hashes = table_of<ElfW(Word)>(file, DT_GNU_HASH);
  if (symbols == nullptr || hashes == nullptr) return {};
  return {symbols, hashes[1]};
}

template <class Visit>
void for_each_file(Visit visit) {
  ::dl_iterate_phdr([](dl_phdr_info* file, std::size_t,
                       void* call) { return (*static_cast<Visit*>(call))(*file) ? 0 : 1; },
                    &visit);
}

}  // namespace

std::uint64_t count_of_loads() {
  std::uint64_t count = 0;
  for_each_file([&](const dl_phdr_info& file) {
    count = file.dlpi_adds;
    return false;
  });
  return count;
}

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  for_each_file([&](const dl_phdr_info& file) {
    if (*file.dlpi_name != '\0') paths.emplace_back(file.dlpi_name);
    return true;
  });
  return paths;
}

void for_each_import(std::span<const void* const> skipped,
                     const std::function<void(const char*, std::string_view)>& visit) {
  for_each_file([&](const dl_phdr_info& file) {
    if (std::ranges::any_of(skipped, [&](const void* one) { return has_address(file, one); }))
      return true;
    const char* names = table_of<char>(file, DT_STRTAB);
    if (names == nullptr) return true;
    for (const Symbol& symbol : symbols_of(file)) {
      if (symbol.st_shndx == SHN_UNDEF) visit(file.dlpi_name, names + symbol.st_name);
    }
    return true;
  });
}

}  // namespace shardkeep
