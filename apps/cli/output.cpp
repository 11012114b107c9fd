#include "output.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include <indicators/progress_bar.hpp>
#include <memory>

namespace cli {
namespace {

std::size_t width_of(const std::string& text) {
  // The padding that fmt adds tells how wide it takes the text to be.
  const std::size_t room = 2 * text.size();
  return room - (fmt::formatted_size("{:{}}", text, room) - text.size());
}

class Bar {
 public:
  explicit Bar(const std::string& label)
      : bar_(indicators::option::PrefixText{label + " "}, indicators::option::BarWidth{40},
             indicators::option::ShowPercentage{true}, indicators::option::Stream{std::cerr}) {}
  Bar(const Bar&) = delete;
  Bar& operator=(const Bar&) = delete;
  ~Bar() {
    if (shown_ >= 0) std::cerr << "\r\033[K" << std::flush;
  }

  void show(std::int64_t done, std::int64_t total) {
    // A full bar would end its line, and could no longer be erased.
    const auto percent = std::min<std::int64_t>(done / (total / 100 + 1), 99);
    if (percent == shown_ || total < least_bytes) return;
    bar_.set_progress(shown_ = percent);
  }

 private:
  static constexpr std::int64_t least_bytes = 32 << 20;

  indicators::ProgressBar bar_;
  std::int64_t shown_ = -1;
};

}  // namespace

std::string size_text(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  for (; size >= 1024; ++unit) size /= 1024;
  return fmt::format("{:.1f} {}", size, units.at(unit));
}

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

sk::Progress progress_bar(const std::string& label) {
  if (isatty(STDERR_FILENO) == 0) return {};
  return [bar = std::make_shared<Bar>(label)](auto done, auto total) { bar->show(done, total); };
}

}  // namespace cli
