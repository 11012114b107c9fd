#include "store/local/slot_folder.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include "base/folder.hpp"
#include "base/hash.hpp"

namespace shardkeep {
namespace {

fs::path users_folder(const fs::path& dir) {
  return dir / fmt::format("shardkeep-{}", ::geteuid());
}

void make_private(const fs::path& folder) {
  if (::mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_system(folder, "create");
}

/// Anyone can take a name in /dev/shm, and could then read a state or put one there.
void require_private(const fs::path& folder) {
  struct stat status{};
  if (::lstat(folder.c_str(), &status) != 0) fail_system(folder, "inspect");
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    fail_at(folder, ErrorKind::io, "it must be a folder that only this user can open");
  }
}

}  // namespace

SlotFolder::SlotFolder(const fs::path& dir, const std::string& run, const std::string& run_id)
    : path_(users_folder(fs::absolute(dir)) / fmt::format("{}-{}", to_hex(checksum(run)), run_id)),
      run_(run) {}

std::vector<SlotFolder> SlotFolder::all_in(const fs::path& dir) {
  std::vector<SlotFolder> folders;
  const fs::path own = users_folder(dir);
  if (!fs::exists(fs::symlink_status(own))) return folders;
  require_private(own);
  for (const std::string& name : names_in(own)) {
    if (is_id(name.substr(name.find('-') + 1)) && is_real_folder(own / name))
      folders.push_back(SlotFolder(own / name));
  }
  return folders;
}

void SlotFolder::use() {
  const fs::path own = path_.parent_path();
  // After a wipe, someone else may have put a folder of that name there.
  if (lock_ && fs::exists(tag())) return require_private(own);
  if (::mkdir(own.parent_path().c_str(), ACCESSPERMS) != 0 && errno != EEXIST)
    fail_system(own.parent_path(), "create");
  make_private(own);
  require_private(own);
  make_private(path_);
  if (!fs::exists(tag())) {
    // Of the ranks that come at once, the first one's link stays.
    const std::string id = random_id();
    const fs::path draft = path_ / id;
    std::error_code linking;
    try {
      File::open_to_write(draft).write(0, fmt::format("{}\n{}", id, run_));
      fs::permissions(draft, fs::perms::owner_read | fs::perms::owner_write);
      fs::create_hard_link(draft, tag(), linking);
    } catch (...) {
      remove_path(draft);
      throw;
    }
    remove_path(draft);
    if (linking && linking != std::errc::file_exists)
      fail_at(tag(), ErrorKind::io, "cannot create: {}", linking.message());
  }
  // A mapping holds the lock, since a forked child would inherit a descriptor and outlive the job.
  const File file = File::open_to_read(tag());
  if (::flock(file.descriptor(), LOCK_SH) != 0) fail_system(tag(), "lock");
  void* mapping = ::mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file.descriptor(), 0);
  if (mapping == MAP_FAILED) fail_system(tag(), "map");
  ::madvise(mapping, 1, MADV_DONTFORK);
  lock_ = {mapping, [](void* page) { ::munmap(page, 1); }};
}

void SlotFolder::free_predecessors() const {
  for (SlotFolder& other : all_in(path_.parent_path().parent_path())) {
    if (other.path_ != path_ && other.is_of(run_) && !other.is_in_use()) other.free();
  }
}

bool SlotFolder::is_of(const std::string& run) const {
  return path_.filename().string().starts_with(to_hex(checksum(run)));
}

bool SlotFolder::has_run_id(const std::string& run_id) const {
  return path_.filename().string().ends_with("-" + run_id);
}

bool SlotFolder::is_in_use() const {
  try {
    const File file = File::open_existing(tag());
    return ::flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  } catch (const Error&) {
    return false;
  }
}

void SlotFolder::free() {
  lock_.reset();
  // Other ranks may be doing the same.
  std::error_code gone;
  for (fs::directory_iterator entry(path_, gone), end; entry != end; entry.increment(gone))
    ::unlink(entry->path().c_str());
  ::rmdir(path_.c_str());
}

std::string SlotFolder::tag_text() const { return read_file(tag(), 1 << 16).value_or(""); }

std::uint64_t SlotFolder::identity() const { return checksum(tag_text()); }

std::string SlotFolder::run() const {
  const std::string text = tag_text();
  return text.substr(text.find('\n') + 1);
}

fs::path SlotFolder::slot(const std::string& job, int rank, int turn) const {
  return path_ / fmt::format("{}-{}-{}.slot", job, rank, turn);
}

std::vector<fs::path> SlotFolder::slots() const {
  std::vector<fs::path> paths;
  for (const std::string& name : names_in(path_)) {
    if (name.ends_with(".slot")) paths.push_back(path_ / name);
  }
  return paths;
}

std::vector<SealedSlot> SlotFolder::sealed(std::vector<std::string>& problems) const {
  std::vector<SealedSlot> found;
  try {
    const auto paths = slots();
    if (!paths.empty()) require_private(path_.parent_path());
    allow_open_files(paths.size());
    for (const fs::path& path : paths) {
      try {
        if (auto slot = SealedSlot::open(path)) found.push_back(std::move(*slot));
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::absent) problems.emplace_back(error.what());
      }
    }
  } catch (...) {
    problems.emplace_back(current_error({.path = path_}).what());
  }
  return found;
}

void SlotFolder::remove_others(const std::string& job, const std::string& kept) const {
  const auto is_kept = [&](const fs::path& path) {
    try {
      const auto slot = SealedSlot::open(path);
      return slot && slot->seal().save.id == kept;
    } catch (const Error&) {
      return false;
    }
  };
  for (const fs::path& path : slots()) {
    if (!path.filename().string().starts_with(job) && !is_kept(path)) ::unlink(path.c_str());
  }
}

}  // namespace shardkeep
