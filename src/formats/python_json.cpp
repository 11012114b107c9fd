#include "formats/python_json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.hpp"

namespace shardkeep {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 3> bare_words{
    {{"NaN", "nan"}, {"Infinity", "inf"}, {"-Infinity", "-inf"}}};

}  // namespace

Json parse_python_json(std::string_view text) {
  std::string strict;
  for (bool quoted = false; !text.empty();) {
    const auto* const word = std::ranges::find_if(
        bare_words, [&](const auto& one) { return !quoted && text.starts_with(one.first); });
    const std::size_t size = word != bare_words.end()             ? word->first.size()
                             : text[0] == '\\' && text.size() > 1 ? 2
                                                                  : 1;
    strict += word != bare_words.end() ? fmt::format(R"({{"$float":"{}"}})", word->second)
                                       : std::string(text.substr(0, size));
    if (text[0] == '"') quoted = !quoted;
    text.remove_prefix(size);
  }
  return from_text(strict);
}

std::string python_json(const Json& value, int indent) {
  std::string text = encode(value).dump(indent, ' ', true);
  for (const auto& [theirs, ours] : bare_words) {
    const std::string tag = fmt::format(R"("$float":{}"{}")", indent < 0 ? "" : " ", ours);
    for (auto at = text.find(tag); at != std::string::npos; at = text.find(tag)) {
      const auto start = text.rfind('{', at);
      text.replace(start, text.find('}', at) + 1 - start, theirs);
    }
  }
  return text + "\n";
}

}  // namespace shardkeep
