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

struct UnseenErrors {
  struct Entry {
    std::string message;
    bool quiet = false;
  };
  using Entries = std::map<std::uint64_t, Entry>;

  static UnseenErrors& instance() {
    static auto* const errors = new UnseenErrors;  // It is used after all static objects are gone.
    return *errors;
  }

  Entries take() {
    if (owner != ::getpid()) return {};  // A child may have inherited the mutex locked.
    const std::scoped_lock lock(mutex);
    return std::exchange(entries, {});
  }

  std::atomic<pid_t> owner = 0;
  std::mutex mutex;  // Guards what follows.
  Entries entries;
  std::uint64_t last = 0;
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
  UnseenErrors& unseen = UnseenErrors::instance();
  const std::scoped_lock lock(unseen.mutex);
  if (unseen.owner.exchange(::getpid()) != ::getpid()) unseen.entries.clear();
  unseen.entries[++unseen.last] = {error.what(), quiet};
  return unseen.last;
}

void note_seen_error(std::uint64_t number) {
  UnseenErrors& unseen = UnseenErrors::instance();
  const std::scoped_lock lock(unseen.mutex);
  unseen.entries.erase(number);
}

int final_exit_code(int status) {
  UnseenErrors& unseen = UnseenErrors::instance();
  if ((status & 0xFF) != 0 || unseen.owner != ::getpid()) return status & 0xFF;
  const std::scoped_lock lock(unseen.mutex);
  return unseen.entries.empty() ? 0 : 1;
}

std::vector<std::string> take_unseen_errors() {
  std::vector<std::string> messages;
  for (auto& [number, entry] : UnseenErrors::instance().take())
    messages.push_back(std::move(entry.message));
  return messages;
}

}  // namespace shardkeep
