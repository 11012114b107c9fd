#include "job/triggers.hpp"

#include "policy/launcher.hpp"

namespace shardkeep {

Triggers::Triggers(const Stop& options, Log log) : log_(std::move(log)) {
  if (options.on_signal) signals_.emplace(options.signals);
}

vote::Votes Triggers::take(const RunWriter* writer) {
  constexpr double look_seconds = 0.25;
  if (since_look_.seconds() < look_seconds) return take_local();
  stop_if_orphaned();
  since_look_.restart();
  return take_now(writer);
}

vote::Votes Triggers::take_local() {
  return requested_.exchange(0) |
         (signals_ && signals_->take() ? vote::stop(StopCause::signal) : 0);
}

vote::Votes Triggers::take_now(const RunWriter* writer) {
  return take_local() | (take_request(writer, Request::save) ? vote::save : 0) |
         (take_request(writer, Request::stop) ? vote::stop(StopCause::command) : 0);
}

bool Triggers::take_request(const RunWriter* writer, Request request) const {
  try {
    return writer != nullptr && shardkeep::take_request(writer->paths(), writer->lock(), request);
  } catch (const std::exception& error) {
    log_.debug("could not look for a request: {}", error.what());  // The next look may work.
    return false;
  }
}

}  // namespace shardkeep
