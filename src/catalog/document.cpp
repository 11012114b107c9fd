#include "catalog/document.hpp"

#include <limits>

#include "base/hash.hpp"

namespace shardkeep {
namespace {

std::string first_line(std::string_view rest) {
  return fmt::format("{{\"checksum\":\"{}\",\n", to_hex(checksum(rest)));
}

/// Says what seems to have happened to a document whose checksum is wrong.
std::string guess_cause(std::string_view text) {
  if (text.empty()) return "the file is empty";
  if (text.starts_with("\xEF\xBB\xBF")) return "an editor has added a byte-order mark";
  if (text.find("\r\n") != std::string_view::npos) return "its line ends were changed to CRLF";
  try {
    const Json format = parse_json(text).at("format");
    if (format.is_number_integer() && format > format_version) {
      return fmt::format("it names format {}, which is newer than this shardkeep reads",
                         format.dump());
    }
    return "it was edited or corrupted";
  } catch (const std::exception&) {
    return "it is cut short or corrupted";
  }
}

}  // namespace

std::string seal(std::string_view members) {
  const std::string rest = fmt::format("\"format\":{},\n{}}}\n", format_version, members);
  return first_line(rest) + rest;
}

std::string members_text(const Json& object) {
  std::string text;
  for (const auto& [key, value] : object.items()) {
    text += fmt::format("{}\"{}\":{}", text.empty() ? "" : ",\n", key, value.dump());
  }
  return text;
}

Json unseal(std::string_view text) {
  const auto rest = text.find('\n') + 1;
  if (text.substr(0, rest) != first_line(text.substr(rest))) {
    fail(ErrorKind::damaged, "its checksum does not match: {}", guess_cause(text));
  }
  Json document = parse_json(text);
  const auto format = integer_in(document.at("format"), 1, std::numeric_limits<int>::max());
  if (format > format_version) {
    fail(ErrorKind::unsupported,
         "it has format {}, and this shardkeep reads up to format {}; use a newer shardkeep",
         format, format_version);
  }
  return document;
}

std::vector<int> ranks_in(const Json& value) {
  std::vector<int> ranks;
  for (const Json& number : value.get_ref<const Json::array_t&>())
    ranks.push_back(static_cast<int>(integer_in(number, 0, std::numeric_limits<int>::max())));
  return ranks;
}

std::string id_in(const Json& value) {
  auto id = value.get<std::string>();
  if (!is_id(id)) fail(ErrorKind::damaged, "{:?} is not an id", id.substr(0, 40));
  return id;
}

}  // namespace shardkeep
