// What the programs and libraries of this process take from each other.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shardkeep {

/// It changes whenever a library is loaded.
[[nodiscard]] std::uint64_t count_of_loads();

/// The paths of the libraries that are loaded.
[[nodiscard]] std::vector<std::string> loaded_libraries();

/// Visits each symbol that a loaded file needs and does not have. Files that have one of the
/// `skipped` addresses are left out. The program's own path is empty.
void for_each_import(std::span<const void* const> skipped,
                     const std::function<void(const char* path, std::string_view symbol)>& visit);

}  // namespace shardkeep
