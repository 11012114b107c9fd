#include "base/exit_code.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

namespace shardkeep {
namespace {

class UnseenErrors {
 public:
  struct Entry {
    std::string message;
    bool quiet = false;
  };
  using Entries = std::map<std::uint64_t, Entry>;

  static UnseenErrors& instance() {
    static auto* const errors = new UnseenErrors;  // It is used after all static objects are gone.
    return *errors;
  }

  std::uint64_t add(Entry entry) {
    const std::scoped_lock lock(mutex_);
    if (owner_.exchange(::getpid()) != ::getpid()) entries_.clear();
    entries_[++last_] = std::move(entry);
    return last_;
  }
  void remove(std::uint64_t number) {
    const std::scoped_lock lock(mutex_);
    entries_.erase(number);
  }
  bool has_any() {
    if (owner_ != ::getpid()) return false;
    const std::scoped_lock lock(mutex_);
    return !entries_.empty();
  }
  Entries take() {
    if (owner_ != ::getpid()) return {};  // A child may have inherited the mutex locked.
    const std::scoped_lock lock(mutex_);
    return std::exchange(entries_, {});
  }

 private:
  std::atomic<pid_t> owner_ = 0;
  std::mutex mutex_;  // Guards what follows.
  Entries entries_;
  std::uint64_t last_ = 0;
};

void judge_exit(int status, void* /*unused*/) {
  if (final_exit_code(status) == (status & 0xFF)) return;
  for (const auto& [number, entry] : UnseenErrors::instance().take()) {
    if (entry.quiet) continue;
    std::fprintf(stderr, "[shardkeep error] exiting with 1, since no call has reported this: %s\n",
                 entry.message.c_str());
  }
  // glibc goes on with the handlers that are left, and takes the last code.
  std::exit(1);  // NOLINT(concurrency-mt-unsafe)
}

// Handlers run last to first, so this one follows the destructors of the program's static objects.
[[gnu::constructor]] void watch_exit() {
  // Nothing removes the handler, so the library must stay loaded.
  if (Dl_info library{}; ::dladdr(reinterpret_cast<void*>(&judge_exit), &library) != 0)
    ::dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  ::on_exit(judge_exit, nullptr);
}

}  // namespace

std::uint64_t note_unseen_error(const Error& error, bool quiet) {
  return UnseenErrors::instance().add({error.what(), quiet});
}

void note_seen_error(std::uint64_t number) { UnseenErrors::instance().remove(number); }

int final_exit_code(int status) {
  return (status & 0xFF) == 0 && UnseenErrors::instance().has_any() ? 1 : status & 0xFF;
}

std::vector<std::string> take_unseen_errors() {
  std::vector<std::string> messages;
  for (auto& [number, entry] : UnseenErrors::instance().take())
    messages.push_back(std::move(entry.message));
  return messages;
}

}  // namespace shardkeep
