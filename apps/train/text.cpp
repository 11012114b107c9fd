#include "text.hpp"

#include <fmt/format.h>

#include <fstream>
#include <iterator>
#include <stdexcept>

namespace train {

std::string load_text(const std::string& path, std::int64_t context) {
  std::string text =
#include "default_text.inc"
      ;
  if (!path.empty()) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error(fmt::format("cannot read {}", path));
    text.assign(std::istreambuf_iterator<char>(file), {});
  }
  if (std::ssize(text) <= context) {
    throw std::runtime_error(
        fmt::format("the text has {} bytes, and --context {} needs at least {}", text.size(),
                    context, context + 1));
  }
  return text;
}

}  // namespace train
