#pragma once

#include <cstdint>
#include <string>

namespace train {

/// The bytes of a file, or with no path the built-in text. It must be longer than `context`.
[[nodiscard]] std::string load_text(const std::string& path, std::int64_t context);

}  // namespace train
