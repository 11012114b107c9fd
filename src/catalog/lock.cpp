#include "catalog/lock.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <map>
#include <mutex>
#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/progress.hpp"
#include "base/text.hpp"

namespace shardkeep {
namespace {

/// The runs that this process is locking, and the descriptor of each. A forked child closes those,
/// or it would keep the locks alive after its parent has died.
class OwnLocks {
 public:
  static OwnLocks& instance() {
    static auto* const locks = new OwnLocks;  // Outlives writers that are static themselves.
    return *locks;
  }
  /// Nothing if this process has the run already.
  std::optional<File> open(const std::string& key, const fs::path& path) {
    const std::scoped_lock lock(mutex_);
    if (descriptors_.contains(key)) return std::nullopt;
    File file = File::open_to_write(path);
    descriptors_[key] = file.descriptor();
    return file;
  }
  void close(const std::string& key, std::optional<File>& file) {
    const std::scoped_lock lock(mutex_);
    file.reset();
    descriptors_.erase(key);
  }

 private:
  OwnLocks() {
    ::pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                     [] {
                       for (const auto& [key, file] : std::exchange(instance().descriptors_, {}))
                         ::close(file);
                       instance().mutex_.unlock();
                     });
  }

  std::mutex mutex_;
  std::map<std::string, int> descriptors_;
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
    return command == F_OFD_GETLK && whole.l_type != F_UNLCK ? Locking::refused : Locking::taken;
  }
  if (errno == EACCES || errno == EAGAIN || errno == EINTR) return Locking::refused;
  if (errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP) return Locking::unavailable;
  fail_system(file.path(), "lock");
}

}  // namespace

Locking try_lock(const File& file) { return ask_for_lock(file, F_OFD_SETLK); }

Locking probe_lock(const RunPaths& paths) {
  if (!fs::exists(paths.lock())) return Locking::taken;
  return ask_for_lock(File::open_to_read(paths.lock()), F_OFD_GETLK);
}

WriterLock::WriterLock(RunPaths paths, double wait_seconds, const Log& log)
    : paths_(std::move(paths)), folder_key_(folder_key(paths_.root())), token_(random_id()) {
  file_ = OwnLocks::instance().open(folder_key_, paths_.lock());
  if (!file_) {
    fail_at(paths_.root(), ErrorKind::busy, "{} in this very process has the run; close it first",
            writer_text(paths_));
  }
  try {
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
    OwnLocks::instance().close(folder_key_, file_);
    throw;
  }
}

WriterLock::~WriterLock() { OwnLocks::instance().close(folder_key_, file_); }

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
