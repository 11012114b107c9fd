#include "catalog/lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <mutex>
#include <set>
#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/progress.hpp"
#include "base/text.hpp"

namespace shardkeep {
namespace {

/// The runs that this process has locked. An `fcntl` lock does not keep out its own process, and
/// ends when the process closes any descriptor of the file, so a second writer must not open it.
class OwnLocks {
 public:
  static OwnLocks& instance() {
    static auto* const locks = new OwnLocks;  // Outlives writers that are static themselves.
    return *locks;
  }
  bool add(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    return keys_.insert(key).second;
  }
  /// Runs `probe` unless the run is this process's, which it cannot become meanwhile.
  template <class Probe>
  Locking unless_own(const std::string& key, Probe probe) {
    const std::scoped_lock lock(mutex_);
    return keys_.contains(key) ? Locking::refused : probe();
  }
  void remove(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    keys_.erase(key);
  }

 private:
  std::mutex mutex_;
  std::set<std::string> keys_;
};

std::string folder_key(const fs::path& folder) {
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0) fail_system(folder, "inspect");
  return fmt::format("{}:{}", status.st_dev, status.st_ino);
}

std::string writer_text(const RunPaths& paths) {
  const Json writer = last_writer(paths);
  if (!writer.contains("host") || !writer.contains("pid")) return "another writer";
  return printable(
      fmt::format("another writer (host {}, pid {})", writer["host"].dump(), writer["pid"].dump()));
}

Locking ask_for_lock(const File& file, int command) {
  struct flock whole{};
  whole.l_type = F_WRLCK;
  whole.l_whence = SEEK_SET;
  if (::fcntl(file.descriptor(), command, &whole) == 0) {
    return command == F_GETLK && whole.l_type != F_UNLCK ? Locking::refused : Locking::taken;
  }
  if (errno == EACCES || errno == EAGAIN || errno == EINTR) return Locking::refused;
  if (errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP) return Locking::unavailable;
  fail_system(file.path(), "lock");
}

}  // namespace

Locking try_lock(const File& file) { return ask_for_lock(file, F_SETLK); }

Locking probe_lock(const RunPaths& paths) {
  if (!fs::exists(paths.lock())) return Locking::taken;
  return OwnLocks::instance().unless_own(folder_key(paths.root()), [&] {
    return ask_for_lock(File::open_to_read(paths.lock()), F_GETLK);
  });
}

WriterLock::WriterLock(RunPaths paths, double wait_seconds, const Log& log)
    : paths_(std::move(paths)), folder_key_(folder_key(paths_.root())), token_(random_id()) {
  if (!OwnLocks::instance().add(folder_key_)) {
    fail_at(paths_.root(), ErrorKind::busy, "{} in this very process has the run; close it first",
            writer_text(paths_));
  }
  try {
    file_ = File::open_to_write(paths_.lock());
    const Stopwatch waited;
    Locking outcome = try_lock(*file_);
    for (; outcome == Locking::refused; outcome = try_lock(*file_)) {
      if (waited.seconds() >= wait_seconds) {
        fail_at(paths_.root(), ErrorKind::busy, "{} has the run", writer_text(paths_));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      ProgressListener::note();
    }
    if (outcome == Locking::unavailable) {
      log.warning("{}: this file system has no locks, so a second job would replace this one",
                  paths_.root().string());
    }
  } catch (...) {
    file_.reset();
    OwnLocks::instance().remove(folder_key_);
    throw;
  }
}

WriterLock::~WriterLock() {
  file_.reset();
  OwnLocks::instance().remove(folder_key_);
}

void WriterLock::announce(const std::string& job_id) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  const Json writer{
      {"token", token_},
      {"host", host.data()},
      {"pid", ::getpid()},
      {"job_id", job_id.empty() ? last_writer(paths_).value("job_id", Json()) : Json(job_id)}};
  replace_file(paths_.writer(), writer.dump() + "\n");
}

void WriterLock::require_still_ours() const {
  const Json writer = last_writer(paths_);
  if (writer.contains("token") && writer["token"] != token_) {
    fail_at(paths_.root(), ErrorKind::busy, "{} has taken the run over", writer_text(paths_));
  }
}

Json last_writer(const RunPaths& paths) {
  try {
    Json writer = parse_json(read_file(paths.writer(), 1 << 16).value_or("{}"));
    if (writer.is_object()) return writer;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
  }
  return Json::object();
}

}  // namespace shardkeep
