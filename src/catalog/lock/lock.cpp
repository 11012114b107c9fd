#include "catalog/lock/lock.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <map>
#include <mutex>
#include <thread>

#include "base/client_cache.hpp"
#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/folder.hpp"
#include "base/hash.hpp"
#include "base/interrupt.hpp"
#include "base/process_id.hpp"
#include "base/progress.hpp"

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
  void reopen(const std::string& key, File& file) {
    const std::scoped_lock lock(mutex_);
    file = File::open_to_write(file.path());
    descriptors_[key] = file.descriptor();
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

Locking ask_for_lock(const File& file, int command) {
  struct flock whole{};
  whole.l_type = F_WRLCK;
  whole.l_whence = SEEK_SET;
  if (::fcntl(file.descriptor(), command, &whole) == 0) {
    return command == F_OFD_GETLK && whole.l_type != F_UNLCK ? Locking::refused : Locking::taken;
  }
  // A file that is stale has been replaced by a successor, which has locked the new one.
  if (errno == EACCES || errno == EAGAIN || errno == EINTR || errno == ESTALE)
    return Locking::refused;
  if (errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP) return Locking::unavailable;
  fail_system(file.path(), "lock");
}

bool is_lack_of_room(const Error& error) {
  return is_caused_by(error, ENOSPC) || is_caused_by(error, EDQUOT);
}

}  // namespace

Locking try_lock(const File& file) { return ask_for_lock(file, F_OFD_SETLK); }

Locking probe_lock(const RunPaths& paths) {
  try {
    return ask_for_lock(File::open_to_read(paths.lock()), F_OFD_GETLK);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::absent) throw;
    return Locking::taken;
  }
}

bool has_no_writer(const RunPaths& paths) {
  const Locking locking = probe_lock(paths);
  return locking == Locking::taken &&
         WriterWatch(paths).look(locking) == WriterWatch::Verdict::gone;
}

WriterLock::WriterLock(RunPaths paths, LockRequest request, const Log& log)
    : paths_(std::move(paths)),
      request_(std::move(request)),
      log_(log),
      folder_key_(folder_key(paths_.root())),
      token_(random_id()) {
  file_ = OwnLocks::instance().open(folder_key_, paths_.lock());
  if (!file_) {
    fail_at(paths_.root(), ErrorKind::busy, "{} in this very process has the run; close it first",
            last_writer(paths_).name());
  }
  try {
    before_ = wait_for_turn(log);
    try {
      lease_ = std::make_unique<Lease>(paths_, token_, request_.lease_seconds);
    } catch (const Error& error) {
      log.debug("the lease waits until leftovers are cleared: {}", error.what());
    }
    revoke_others();
    if (!before_.token.empty() && life_of(before_.process) == Life::out_of_sight)
      outwait_cache(paths_.root());
  } catch (...) {
    lease_.reset();
    OwnLocks::instance().close(folder_key_, file_);
    throw;
  }
}

WriterLock::~WriterLock() {
  forget_if_inherited(lease_);
  lease_.reset();
  OwnLocks::instance().close(folder_key_, file_);
}

Locking WriterLock::lock_afresh() {
  OwnLocks::instance().reopen(folder_key_, *file_);
  return try_lock(*file_);
}

WriterRecord WriterLock::wait_for_turn(const Log& log) {
  using enum WriterWatch::Verdict;
  constexpr double unremarked_seconds = 1;
  WriterWatch watch(paths_);
  const WriterRecord& writer = watch.writer();
  const Stopwatch waited;
  Locking locking = try_lock(*file_);
  for (bool told = false;; locking = lock_afresh()) {
    const auto verdict = watch.look(locking);
    const bool late = waited.seconds() >= request_.wait_seconds;
    // Slurm starts a job again only once it has given up the start before.
    const bool requeued = !request_.job_id.empty() && writer.job_id == request_.job_id &&
                          writer.restart_count < request_.restart_count;
    if (verdict == gone || (requeued && (late || locking == Locking::taken))) break;
    if (verdict == alive && late)
      fail_at(paths_.root(), ErrorKind::busy, "{} has the run", writer.name());
    if (verdict == unknown && waited.seconds() > unremarked_seconds && !std::exchange(told, true)) {
      log.info("{} is silent; waiting up to {:g} s for a sign of life", writer.name(),
               writer.lease_seconds);
    }
    fail_if_interrupted();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    ProgressListener::note();
  }
  if (locking == Locking::refused) {
    log.warning("taking the run over from {}, which still holds its lock", writer.name());
    remove_path(paths_.lock());
    if (lock_afresh() == Locking::refused)
      fail_at(paths_.root(), ErrorKind::busy, "another writer has just taken the run over");
  }
  return writer;
}

// Each makes its own lease first, so of two that start together at most one keeps it.
void WriterLock::revoke_others() {
  if (!before_.token.empty() && revoke_lease(paths_, before_.token))
    has_displaced_ = life_of(before_.process) != Life::ended;
  for (const std::string& token : paths_.lease_tokens()) {
    if (token != token_) revoke_lease(paths_, token);
  }
}

void WriterLock::announce() {
  const std::scoped_lock lock(mutex_);
  owes_announcement_ = true;
  try {
    finish_announcing();
  } catch (const Error& error) {
    require_no_successor();
    if (!is_lack_of_room(error)) throw;
    log_.warning("the run can be read and pruned, but not saved to until there is room: {}",
                 error.what());
  }
}

void WriterLock::finish_announcing() const {
  if (!lease_) {
    // Others could not see this writer so far. Whoever comes from here on revokes this lease.
    auto lease = std::make_unique<Lease>(paths_, token_, request_.lease_seconds);
    require_no_successor();
    lease_ = std::move(lease);
  }
  const bool in_job = !request_.job_id.empty();
  // A command that is no job's must not pass for an earlier start of the job that it names.
  const WriterRecord own{token_,
                         host_name(),
                         ::getpid(),
                         process_id(),
                         in_job ? request_.job_id : before_.job_id,
                         in_job ? request_.restart_count : std::numeric_limits<int>::max(),
                         request_.lease_seconds};
  replace_file(paths_.writer(), own.text(), paths_.lease(token_));
  owes_announcement_ = false;
}

bool WriterLock::has_lease() const {
  const std::scoped_lock lock(mutex_);
  return lease_ != nullptr;
}

void WriterLock::note_lock_is_shared() const try {
  if (has_lease()) File::open_to_write(paths_.shared_lock_mark(token_)).close();
} catch (const Error& error) {
  if (!is_lack_of_room(error)) throw;  // Without the mark a successor only waits longer.
}

void WriterLock::require_no_successor() const {
  const WriterRecord writer = last_writer(paths_);
  // The record is still the one from before if announcing has failed.
  const bool has_successor =
      !writer.token.empty() && writer.token != token_ && writer.token != before_.token;
  const auto is_own = [&](const std::string& token) { return token == token_; };
  if (!has_successor && (lease_ ? exists_now(paths_.lease(token_))
                                : std::ranges::all_of(paths_.lease_tokens(), is_own))) {
    return;
  }
  has_said_busy_ = true;
  fail_at(paths_.root(), ErrorKind::busy, "{} has taken the run over",
          (has_successor ? writer : WriterRecord()).name());
}

void WriterLock::require_still_ours() const {
  std::unique_lock lock(mutex_);
  if (!owes_announcement_ && lease_) lock.unlock();
  require_no_successor();
  if (!lock || !owes_announcement_) return;
  try {
    finish_announcing();
  } catch (const Error& error) {
    if (!is_lack_of_room(error)) throw;
  }
}

void WriterLock::require_not_displaced() const try {
  require_still_ours();
} catch (const Error& error) {
  if (error.kind() == ErrorKind::busy) throw;
}

void WriterLock::heed_heartbeat() const {
  std::unique_lock lock(mutex_);
  if (!lease_ || !lease_->take_missed_beat()) return;
  lock.unlock();
  require_not_displaced();
}

void WriterLock::replace(const fs::path& path, std::string_view text) const {
  try {
    if (const std::scoped_lock lock(mutex_); owes_announcement_) finish_announcing();
    replace_file(path, text, paths_.lease(token_));
  } catch (const Error&) {
    require_not_displaced();
    throw;
  }
}

}  // namespace shardkeep
