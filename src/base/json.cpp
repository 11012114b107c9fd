#include "base/json.hpp"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <limits>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"

namespace shardkeep {
namespace {

/// An object with one key that starts with `$` is a tag. A user's own gets one more `$`.
bool looks_like_tag(const Json& value) {
  return value.is_object() && value.size() == 1 && value.begin().key().starts_with('$');
}

/// Checks a value, and finds what storing it takes.
struct Measure {
  explicit Measure(const Json& value) { add(value, 0); }

  std::int64_t bytes = 0;
  bool needs_tags = false;

 private:
  void add_string(const std::string& text) {
    unsigned char bits = 0;
    std::int64_t escapes = 0;
    for (const unsigned char letter : text) {
      bits |= letter;
      if (letter < 0x20) escapes += letter >= '\b' && letter <= '\r' && letter != '\v' ? 1 : 5;
      if (letter == '"' || letter == '\\') ++escapes;
    }
    if (bits >= 0x80 && !is_utf8(text))
      fail(ErrorKind::misuse, "the string {:?} is not UTF-8", text.substr(0, 60));
    bytes += std::ssize(text) + escapes + 2;
  }

  void add(const Json& value, int depth) {
    if (depth > max_json_depth)
      fail(ErrorKind::misuse, "a value nests deeper than {} levels", max_json_depth);
    if (value.is_number_float()) {
      bytes += 24;
      needs_tags = needs_tags || !std::isfinite(value.get<double>());
    } else if (value.is_number()) {
      bytes += static_cast<std::int64_t>(value.is_number_unsigned()
                                             ? fmt::format_int(value.get<std::uint64_t>()).size()
                                             : fmt::format_int(value.get<std::int64_t>()).size());
    } else if (value.is_string()) {
      add_string(value.get_ref<const std::string&>());
    } else if (value.is_binary()) {
      bytes += 2 * std::ssize(value.get_binary()) + 13;
      needs_tags = true;
    } else if (value.is_structured()) {
      const bool is_escaped = looks_like_tag(value);
      needs_tags = needs_tags || is_escaped;
      const auto items = static_cast<std::int64_t>(value.size());
      bytes += std::max<std::int64_t>(2, 1 + items) + (value.is_object() ? items : 0) +
               (is_escaped ? 1 : 0);
      for (auto item = value.begin(); item != value.end(); ++item) {
        if (value.is_object()) add_string(item.key());
        add(*item, depth + 1);
      }
    } else {
      bytes += value == false ? 5 : 4;
    }
  }
};

void add_tags(Json& value) {
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    const auto number = value.get<double>();
    const char* infinity = number > 0 ? "inf" : "-inf";
    value = {{"$float", std::isnan(number) ? "nan" : infinity}};
  } else if (value.is_binary()) {
    value = {{"$bytes", fmt::format("{:02x}", fmt::join(value.get_binary(), ""))}};
  } else if (value.is_structured()) {
    for (Json& item : value) add_tags(item);
    if (looks_like_tag(value)) value = {{"$" + value.begin().key(), std::move(value.front())}};
  }
}

Json decode_tag(const std::string& tag, const Json& content) {
  if (tag.starts_with("$$")) return {{tag.substr(1), decode(content)}};
  if (tag == "$float") {
    if (content == "nan") return std::numeric_limits<double>::quiet_NaN();
    if (content == "inf") return std::numeric_limits<double>::infinity();
    if (content == "-inf") return -std::numeric_limits<double>::infinity();
  }
  if (tag == "$bytes" && content.is_string()) {
    const auto& digits = content.get_ref<const std::string&>();
    std::vector<std::uint8_t> bytes(digits.size() / 2);
    bool valid = digits.size() % 2 == 0;
    for (std::size_t i = 0; valid && i < bytes.size(); ++i) {
      const char* pair = &digits[2 * i];
      valid = std::from_chars(pair, pair + 2, bytes[i], 16).ptr == pair + 2;
    }
    if (valid) return Json::binary(std::move(bytes));
  }
  fail(ErrorKind::damaged, "a value tagged {:?} is not understood", tag.substr(0, 60));
}

/// The parser builds any depth, and copying or printing the result would overflow the stack.
void check_depth(std::string_view text) {
  constexpr int limit = max_json_depth + 10;
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (letter == '\\') ++i;
    } else if (letter == '[' || letter == '{') {
      if (++depth > limit) fail(ErrorKind::damaged, "it nests deeper than {} levels", limit);
    } else if (letter == ']' || letter == '}') {
      --depth;
    }
  }
}

}  // namespace

std::string wire::json_to_bytes(const Json& value) {
  std::string bytes;
  Json::to_cbor(value, bytes);
  return bytes;
}

Json wire::json_from_bytes(std::string_view bytes) { return Json::from_cbor(bytes); }

Json encode(const Json& value) {
  const Measure measure(value);  // A copy of what nests too deep would overflow the stack.
  Json stored = value;
  if (measure.needs_tags) add_tags(stored);
  return stored;
}

std::int64_t text_bytes(const Json& value) { return Measure(value).bytes; }

std::string to_text(const Json& value) {
  return Measure(value).needs_tags ? encode(value).dump() : value.dump();
}

Json decode(const Json& stored) {
  if (!stored.is_structured()) return stored;
  if (looks_like_tag(stored)) return decode_tag(stored.begin().key(), stored.front());
  if (stored.is_array()) {
    Json array = Json::array();
    for (const Json& item : stored) array.push_back(decode(item));
    return array;
  }
  Json object = Json::object();
  for (const auto& [key, item] : stored.items()) object[key] = decode(item);
  return object;
}

Json parse_json(std::string_view text) {
  check_depth(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    fail(ErrorKind::damaged, "it is not valid JSON: {}",
         printable(std::string_view(error.what()).substr(0, 200)));
  }
}

std::map<std::string, Json> flatten(const Json& value) {
  std::map<std::string, Json> leaves;
  if (!value.is_object()) {
    if (!value.is_null()) leaves[""] = value;
    return leaves;
  }
  for (const auto& [key, item] : value.items()) {
    if (!item.is_object() || item.empty()) {
      leaves[key] = item;
      continue;
    }
    for (auto& [inner, leaf] : flatten(item))
      leaves.try_emplace(fmt::format("{}/{}", key, inner), std::move(leaf));
  }
  return leaves;
}

std::int64_t integer_in(const Json& value, std::int64_t low, std::int64_t high) {
  const bool fits = value.is_number_unsigned()
                        ? std::cmp_less_equal(value.get<std::uint64_t>(), high)
                        : value.is_number_integer() && value.get<std::int64_t>() <= high;
  if (!fits || value.get<std::int64_t>() < low) {
    fail(ErrorKind::damaged, "{} is not an integer from {} to {}",
         printable(value.dump().substr(0, 60)), low, high);
  }
  return value.get<std::int64_t>();
}

}  // namespace shardkeep
