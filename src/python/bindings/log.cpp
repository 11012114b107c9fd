// Takes the core's messages to Python's `logging`.
#include "base/log.hpp"

#include <nanobind/stl/string.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

#include "base/steady_condition.hpp"
#include "bridge.hpp"

namespace shardkeep::python {
namespace {

/// The core's threads must not wait long for the GIL: one renews the lease, and another may hold a
/// mutex that Python's thread wants. So a thread of its own delivers the messages. That ends when
/// none is left, which lets the program fork.
class Courier {
 public:
  explicit Courier(nb::object deliver) : deliver_(std::move(deliver)) {}

  /// It waits a little for the delivery, which keeps the message in order with the program's own.
  bool take(LogLevel level, std::string_view name, std::string_view text) {
    std::unique_lock lock(mutex_);
    if (is_stopped_) return false;
    try {
      if (waiting_.empty()) std::thread([this] { deliver_all(); }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    waiting_.push_back({level, std::string(name), std::string(text)});
    // After one wait in vain, the messages behind it do not wait too.
    if (!is_late_)
      is_late_ =
          !changed_.wait_for(lock, std::chrono::seconds(1), [&] { return waiting_.empty(); });
    return true;
  }

  /// Later messages go to standard error. The caller does not have the GIL.
  void stop() {
    std::unique_lock lock(mutex_);
    is_stopped_ = true;
    changed_.wait_for(lock, std::chrono::seconds(10), [&] { return waiting_.empty(); });
  }

 private:
  struct Message {
    LogLevel level;
    std::string name;
    std::string text;
  };

  void deliver_all() {
    std::unique_lock lock(mutex_);
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const Message message = waiting_.front();
      lock.unlock();
      deliver(message);
      lock.lock();
    }
    is_late_ = false;
    changed_.notify_all();
  }

  void deliver(const Message& message) {
    const nb::gil_scoped_acquire gil;
    try {
      deliver_(static_cast<int>(message.level), message.name, message.text);
    } catch (nb::python_error& raised) {
      raised.discard_as_unraisable(deliver_);
    }
  }

  const nb::object deliver_;
  std::mutex mutex_;  // Guards what follows.
  SteadyCondition changed_;
  std::deque<Message> waiting_;  // The thread runs while there are any.
  bool is_late_ = false;
  bool is_stopped_ = false;
};

/// It is never freed, since a thread of the core may log while the process ends.
std::atomic<Courier*> courier = nullptr;

}  // namespace

void bind_log(nb::module_& module) {
  module.def("start_logging", [](nb::object deliver) {
    courier = new Courier(std::move(deliver));
    route_logs([](LogLevel level, std::string_view name, std::string_view text) {
      return courier.load()->take(level, name, text);
    });
  });
  module.def("stop_logging", [] { courier.load()->stop(); }, Unlocked());
}

}  // namespace shardkeep::python
