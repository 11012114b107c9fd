#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>

#include "base/secrets.hpp"
#include "base/text.hpp"

namespace shardkeep {
namespace {

spdlog::level::level_enum level_of(LogLevel level) {
  constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                              spdlog::level::err, spdlog::level::off};
  return levels.at(static_cast<std::size_t>(level));
}

std::atomic<LogRoute> current_route = nullptr;

}  // namespace

void route_logs(LogRoute route) { current_route = route; }

Log::Log(const Logging& options, int rank)
    : logger_(std::make_shared<spdlog::logger>(
          options.all_ranks ? fmt::format("shardkeep rank {}", rank) : "shardkeep",
          std::make_shared<spdlog::sinks::stderr_sink_mt>())) {
  logger_->set_pattern("[%n %l] %v");
  logger_->set_level(rank == 0 || options.all_ranks ? level_of(options.level) : spdlog::level::off);
}

void Log::write(LogLevel level, std::string_view message) const {
  if (!logger_->should_log(level_of(level))) return;
  const std::string text = printable_lines(without_credentials(message));
  const LogRoute route = current_route;
  if (route == nullptr || !route(level, logger_->name(), text)) logger_->log(level_of(level), text);
}

}  // namespace shardkeep
