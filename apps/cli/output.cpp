#include "output.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>

namespace cli {
namespace {

std::size_t width_of(const std::string& text) {
  // The padding that fmt adds tells how wide it takes the text to be.
  const std::size_t room = 2 * text.size();
  return room - (fmt::formatted_size("{:{}}", text, room) - text.size());
}

}  // namespace

std::string time_text(double seconds) {
  const auto whole = static_cast<std::time_t>(std::clamp(seconds, 0.0, 1e11));
  return fmt::format("{:%FT%TZ}", fmt::gmtime(whole));
}

std::string metrics_text(const sk::Json& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics.items()) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name,
                        value.is_number_float() ? fmt::format("{:.5g}", value.get<double>())
                                                : sk::encode(value).dump());
  }
  return text;
}

std::string shortened(const std::string& text, std::size_t most_columns) {
  const std::string shown = sk::printable(text);
  return width_of(shown) <= most_columns ? shown
                                         : fmt::format("{:.{}}...", shown, most_columns - 3);
}

sk::Json json_or_null(const std::optional<std::int64_t>& value) {
  return value ? sk::Json(*value) : sk::Json();
}

sk::Json json_or_null(const std::string& text) {
  return text.empty() ? sk::Json() : sk::Json(text);
}

void print_table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], width_of(sk::printable(row[i])));
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += fmt::format("{:{}}  ", sk::printable(row[i]), widths[i]);
    fmt::println("{}", line.erase(line.find_last_not_of(' ') + 1));
  }
}

void print_json(const sk::Json& value) {
  fmt::println("{}", value.dump(2, ' ', true, sk::Json::error_handler_t::replace));
}

}  // namespace cli
