#pragma once

#include <fmt/format.h>

#include <memory>
#include <string_view>
#include <utility>

#include <shardkeep/options.hpp>

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}

namespace shardkeep {

/// Takes a message in place of standard error, or returns false. `name` is `shardkeep`, with the
/// rank if all ranks log. Any thread may call it.
using LogRoute = bool (*)(LogLevel level, std::string_view name, std::string_view message);

/// For all logs of this process.
void route_logs(LogRoute route);

/// A logger of our own on standard error, which leaves the application's spdlog set-up alone.
/// Copies share it, and any thread may use it.
class Log {
 public:
  explicit Log(const Logging& options = {}, int rank = 0);

  template <class... Args>
  void debug(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::debug, fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::info, fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void warning(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::warning, fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void error(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::error, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  void write(LogLevel level, std::string_view message) const;

  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace shardkeep
